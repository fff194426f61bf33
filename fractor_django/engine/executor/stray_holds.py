"""Warns of a `RetryLater(hold=)` whose key is likely to be misspelt."""

from math import inf
from time import monotonic

from fractor_django.core.loggers import logger
from fractor_django.core.policies.limit import terms_of

from .context import JobContext
from .snoozing import LOG_SECONDS

_logged_at: dict[str, float] = {}


def warn_of_stray_hold(ctx: JobContext, hold: str) -> None:
    claim = ctx.claim
    # Only the first claim of a batch has the keys.
    if ctx.spec.limits and claim.limits_json is None:
        return
    keys = {terms.key for terms in terms_of(claim.limits_json)} | {claim.order_key}
    if hold in keys or monotonic() - _logged_at.get(claim.name, -inf) < LOG_SECONDS:
        return
    _logged_at[claim.name] = monotonic()
    own = ", ".join(sorted(repr(key) for key in keys if key))
    logger.warning(
        "%s #%d holds the key %r, which is not one of its own: %s.",
        *(claim.name, claim.id, hold, f"its limits have {own}" if own else "it has no limit"),
    )

"""Works out an item's keys from its input. It calls the user's code, so no supervisor does."""

import msgspec

from fractor_django.core.policies.limit import UNKEYED, Terms, key_for
from fractor_django.store.states.insert import Keys
from fractor_django.store.states.outcomes import Claim, Keyed
from fractor_django.workflow.job_spec import JobSpec


def keys_of(spec: JobSpec, input: object, fair_key: str | None = None) -> Keys:
    """A `fair_key` that is given takes the place of the spec's `fair_by`."""
    if spec.fair_by and fair_key is None:
        fair_key = key_for(spec.fair_by, input, "fair_by", spec.label, optional=True)
    if not spec.limits:
        return Keys(None, None, fair_key)
    all_terms: list[Terms] = []
    order_key = None
    for limit in spec.limits:
        terms = limit.terms_for(input, spec.label)
        if limit.ordered:
            order_key = terms.key
            if not (terms.starts or terms.failures):
                continue
        # A key counts its starts over one period, so a second rate gets a key of its own.
        if terms.period and any(each.period and each.key == terms.key for each in all_terms):
            terms = terms._replace(key=f"{terms.key} per {terms.period:g} s")
        all_terms.append(terms)
    return Keys(msgspec.json.encode(all_terms).decode(), order_key, fair_key)


def needs_keys(spec: JobSpec, claim: Claim) -> bool:
    """Whether an item was stored without its keys, as a job's is, or a replay has dropped them."""
    has_own_fair_key = spec.fair_by and (claim.run_id or claim.fair_key == UNKEYED)
    return claim.limits_json is None and bool(spec.limits or has_own_fair_key)


def find_keys(spec: JobSpec, claim: Claim, input: object) -> Keyed:
    # A worker on its own keeps the fair key that it was enqueued with.
    keys = keys_of(spec, input, None if claim.run_id else claim.fair_key or None)
    return Keyed(keys.limits_json or "[]", keys.order_key, keys.fair_key)

"""The outcome of a failed durable attempt: a retry, a fallback or a dead letter, with a report."""

import json
import os
import sysconfig
from collections.abc import Mapping, Sequence
from traceback import walk_tb
from typing import Any

import fractor_django
from fractor_django.core.loggers import job_logger
from fractor_django.core.options import MAX_NAME_LENGTH
from fractor_django.core.policies.retry import DURABLE_DEFAULT, next_attempt, splits_batch
from fractor_django.core.result import WorkResult, text_of
from fractor_django.core.text import printable, storable
from fractor_django.registry import registry
from fractor_django.store.states.outcomes import Claim, Failed, Report, Split
from fractor_django.workflow.job_spec import JobSpec
from fractor_django.workflow.kinds import for_kind
from fractor_django.workflow.states import Kind

MAX_MESSAGE = 4_000
MAX_TRACEBACK = 32_000
MAX_CONTEXT = 32_000

_NOT_USERS = (
    os.path.dirname(fractor_django.__file__) + os.sep,
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib")),
    "<",
)


def decide_retry(
    spec: JobSpec | None,
    claim: Claim,
    result: WorkResult[Any],
    *,
    crashed: bool = False,
    own_work: bool = True,
) -> Failed:
    """`own_work` is false where a lambda failed: that is never tolerated, and has no fallback."""
    if spec and not spec.calls:
        spec = for_kind(spec, claim.kind)
    retry, report = (spec and spec.retry) or DURABLE_DEFAULT, describe(result)
    covered = retry.covers(result)
    wait, why = next_attempt(retry, result, covered, crashed, claim.failed_attempts, claim.crashes)
    if wait is not None or not (spec and own_work):
        return Failed(report, why, wait, crashed=crashed)
    if spec.fallback:
        why += f" {spec.fallback.__name__} stands in."
        return Failed(report, why, 0, crashed=crashed, falls_back=True)
    tolerated = bool(spec.tolerate and spec.tolerate.covers(result))
    return Failed(report, why, crashed=crashed, tolerated=tolerated)


def is_split(spec: JobSpec | None, failed: Failed, result: WorkResult[Any]) -> bool:
    retry, is_final = (spec and spec.retry) or DURABLE_DEFAULT, failed.wait is None
    covered = retry.covers(result)
    return splits_batch(retry, result, covered, failed.crashed, is_final or failed.falls_back)


def split(claims: Sequence[Claim], failed: Failed) -> Split:
    first, message = claims[0], printable(failed.report.message)
    job_logger.info("The batch of %s #%d failed, and is split: %s", first.name, first.id, message)
    return Split(len(claims))


def after_loss(claims: Sequence[Claim], result: WorkResult[Any], crashed: bool) -> Failed | Split:
    """The outcome of an attempt whose process or supervisor is gone."""
    spec = registry.specs.get((first := claims[0]).name)
    failed = decide_retry(spec, first, result, crashed=crashed)
    is_shared = len(claims) > 1 or first.kind == Kind.BATCH
    return split(claims, failed) if is_shared and is_split(spec, failed, result) else failed


def describe(result: WorkResult[Any]) -> Report:
    return Report(
        category=str(result.error_category),
        severity=str(result.error_severity),
        code=result.error_code and _cut(result.error_code, MAX_NAME_LENGTH),
        error_class=result.error_class and _cut(result.error_class, MAX_NAME_LENGTH),
        message=_cut(result.error_message or "", MAX_MESSAGE),
        context_json=_context_json(result.error_context),
        traceback=result.traceback and _cut(result.traceback, MAX_TRACEBACK),
        place=_place(result.error),
    )


def _cut(text: str, most: int) -> str:
    if len(text) > most:
        keep = most // 2 - 20
        text = f"{text[:keep]} [{len(text) - 2 * keep:,} characters cut] {text[-keep:]}"
    return storable(text)


def _context_json(context: Mapping[Any, Any]) -> str:
    """Keep what JSON can hold as it is, and the rest as text."""
    if not context:
        return "{}"
    kept, room = {}, MAX_CONTEXT
    for key, value in context.items():
        try:
            size = len(json.dumps(value, allow_nan=False, default=text_of))
        except Exception:
            size = room + 1
        if size > room:
            value = _cut(text_of(value), 200)
            size = len(value)
        name = _cut(text_of(key), MAX_NAME_LENGTH)
        kept[name] = value
        room -= size + len(name)
        if room <= 0:
            break
    return json.dumps(kept, default=text_of)


def _place(error: object) -> str:
    """The innermost frame of the user's own code, as `module.function:line`."""
    frames = list(walk_tb(getattr(error, "__traceback__", None)))
    own = [each for each in frames if not each[0].f_code.co_filename.startswith(_NOT_USERS)]
    if not frames:
        return ""
    frame, line = (own or frames)[-1]
    return _cut(f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}:{line}", 400)

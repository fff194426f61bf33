"""Works out the fair key that a dead letter has once its input is corrected."""

from django.db import Error as DatabaseError

from fractor_django.core.policies.limit import UNKEYED, key_for
from fractor_django.models import DeadLetter
from fractor_django.store.limits.turns import given_key
from fractor_django.workflow.job_spec import JobSpec
from fractor_django.workflow.states import Kind


def corrected_fair_key(spec: JobSpec, letter: DeadLetter, text: str) -> str | None:
    """The fair key for the input `text`. A key that `fair_by` did not give stays as it is."""
    stored = given_key(letter.fair_key)
    if letter.kind not in (Kind.WORK, Kind.FALLBACK):
        return stored
    if letter.run_id:
        # A slot finds the keys of a job's item.
        return UNKEYED
    try:
        # Nothing marks a key that `fair_key=` gave, except that the old input gives another.
        was_given = stored and stored != _key_of(spec, letter.input_json or "")
        return stored if was_given else _key_of(spec, text)
    except DatabaseError:
        raise
    except Exception:
        # The old input may be unreadable, which is a reason to correct it.
        return stored


def _key_of(spec: JobSpec, text: str) -> str | None:
    assert spec.fair_by
    return key_for(spec.fair_by, spec.decode_input(text), "fair_by", spec.label, optional=True)

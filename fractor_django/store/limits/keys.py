"""Works out the keys of an item or a run. It calls the user's code, so no supervisor does."""

from fractor_django.core.policies.limit import (
    RUNS_PREFIX,
    Limit,
    RunTerms,
    Terms,
    encode_terms,
    key_for,
)
from fractor_django.registry import registry
from fractor_django.store.states.insert import NO_KEYS, Keys
from fractor_django.store.states.outcomes import Claim, Keyed, Spawned
from fractor_django.workflow.definition import define
from fractor_django.workflow.job_spec import JobSpec
from fractor_django.workflow.workflow import Workflow, stored_arguments


def keys_of(spec: JobSpec, input: object, fair_key: str | None = None) -> Keys:
    """A `fair_key` that is given takes the place of the spec's `fair_by`."""
    if spec.fair_by and fair_key is None:
        fair_key = key_for(spec.fair_by, input, "fair_by", spec.label, optional=True)
    if not spec.limits:
        return Keys(None, None, fair_key)
    found = [(limit, limit.terms_for(input, spec.label)) for limit in spec.limits]
    order_key = next((terms.key for limit, terms in found if limit.ordered), None)
    counted = [terms for limit, terms in found if counts_starts(limit)]
    return Keys(encode_limits(counted), order_key, fair_key)


def counts_starts(limit: Limit) -> bool:
    """Whether a limit has terms to store. An order alone needs only the item's `order_key`."""
    return bool(not limit.ordered or limit.rate or limit.breaker)


def encode_limits(limits: list[Terms]) -> str:
    all_terms: list[Terms] = []
    for terms in limits:
        # A key counts its starts over one period, so a second rate gets a key of its own.
        if terms.period and any(each.period and each.key == terms.key for each in all_terms):
            terms = terms._replace(key=terms.key + _per(terms))
        all_terms.append(terms)
    return encode_terms(all_terms)


def own_key(terms: Terms, among: list[Terms]) -> str:
    """The key of stored terms, as their limit gave it."""
    key = terms.key.removesuffix(_per(terms))
    return key if any(each.key == key for each in among) else terms.key


def _per(terms: Terms) -> str:
    return f" per {terms.period:g} s"


def needs_keys(spec: JobSpec, claim: Claim) -> bool:
    """Whether an item was stored without its keys, as a job's is, or a replay has dropped them."""
    return claim.limits_json is None and bool(spec.limits or (spec.fair_by and claim.run_id))


def find_keys(spec: JobSpec, claim: Claim, input: object) -> Keyed:
    # A worker on its own keeps the fair key that it was enqueued with.
    keys = keys_of(spec, input, None if claim.run_id else claim.fair_key)
    return Keyed(keys.limits_json or "[]", keys.order_key, keys.fair_key)


def run_keys(workflow: Workflow, fair_key: str | None = None) -> Keys:
    """A `fair_key` that is given takes the place of `Meta.fair_by`."""
    definition, owner = define(type(workflow)), type(workflow).__name__
    if not definition.has_keys:
        return NO_KEYS
    if definition.fair_by and fair_key is None:
        fair_key = key_for(definition.fair_by, workflow, "fair_by", owner, optional=True)
    # A run holds each key while it waits for the next. So its own come before those that all
    # share, and all runs take them in one order.
    ranked = sorted(
        (
            not limit.ordered,
            not callable(limit.key),
            limit.terms_for(workflow, owner).key,
            limit.concurrency or 1,
        )
        for limit in definition.limits
    )
    by_key: dict[str, RunTerms] = {}
    for unordered, _, key, most in ranked:
        by_key.setdefault(key, RunTerms(RUNS_PREFIX + key, most, not unordered))
    return Keys(encode_terms([*by_key.values()]) if by_key else None, None, fair_key)


def spawned(child: Workflow) -> Spawned:
    """What a supervisor needs to start a child run."""
    keys = run_keys(child)
    name = registry.name_of(type(child))
    return Spawned(name, stored_arguments(child), keys.limits_json, keys.fair_key)

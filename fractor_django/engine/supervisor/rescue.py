"""Gives back the work of supervisors that are gone, and ends work whose code is gone."""

from functools import partial
from math import inf
from time import monotonic

from fractor_django.core.attempts.runner import raised
from fractor_django.core.exceptions import DefinitionError, ProcessCrashed
from fractor_django.core.loggers import logger
from fractor_django.core.result import WorkResult
from fractor_django.engine.executor.snoozing import UNKNOWN_JOB_SECONDS
from fractor_django.engine.retry_decision import after_loss, describe
from fractor_django.middleware.tracing.active import failure_logger
from fractor_django.store import supervisors
from fractor_django.store.backends.connect import database, transact
from fractor_django.store.backends.database import Database
from fractor_django.store.items.claim import never_repeats
from fractor_django.store.items.record import record
from fractor_django.store.locks import locked_claims
from fractor_django.store.states.outcomes import (
    FREE_RESCUES,
    Claim,
    Completion,
    Failed,
    Outcome,
    Released,
)

from .registration import Registration


def rescue(registration: Registration) -> None:
    for peer in supervisors.peers(database()):
        if registration.remove_if_lost(peer):
            logger.warning("Supervisor %d on %s is gone.", peer.id, peer.host)
    while claims := supervisors.orphans(database()):
        if not (count := transact(partial(_rescue, claims, registration.claimant.id))):
            break
        logger.warning("Rescued %d work item(s) of a supervisor that is gone.", count)


def _rescue(claims: list[Claim], supervisor_id: int, db: Database) -> int:
    locked = locked_claims(db, claims)
    completions = [Completion(each, _after_loss(each)) for each in claims if each.id not in locked]
    return len(record(db, completions, supervisor_id))


def bury_unknown(registration: Registration) -> bool:
    """Make dead letters of work whose code no supervisor has. Return whether more remains."""
    claimant, known_at, now = registration.claimant, registration.known_elsewhere_at, monotonic()
    if not (foreign := set(claimant.foreign)):
        return False
    # The one host that has the code may only be restarting.
    known_at.update(dict.fromkeys(foreign & supervisors.known_names(database()), now))
    names = [name for name in foreign if now - known_at.get(name, -inf) > UNKNOWN_JOB_SECONDS]

    def bury(db: Database) -> int:
        claims = supervisors.abandoned(db, names, UNKNOWN_JOB_SECONDS, claimant.id)
        completions = [Completion(claim, _unknown(claim)) for claim in claims]
        return len(record(db, completions, claimant.id))

    if names and (count := transact(bury)):
        failure_logger().error(
            "%d work item(s) are dead, because no supervisor has their code.", count
        )
        return count >= supervisors.PAGE
    # The next claim notes again the names that still have work.
    claimant.foreign = claimant.foreign - set(names)
    return False


def _after_loss(claim: Claim) -> Outcome:
    if claim.rescues < FREE_RESCUES and not never_repeats(claim.name, claim.kind):
        return Released(started=True, rescued=True)
    result = raised(ProcessCrashed("Its supervisor was lost while it held this item."))
    return after_loss([claim], result, crashed=True)


def _unknown(claim: Claim) -> Failed:
    error = DefinitionError(f"No supervisor has code named {claim.name!r}.")
    report = describe(WorkResult(error=error, error_code="unknown_job", error_category="system"))
    return Failed(report, "Deploy code with that name, then replay it.")

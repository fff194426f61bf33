"""Says what needs an operator now."""

from collections.abc import Callable, Iterator

from django.db import DatabaseError, InterfaceError
from django.utils.translation import gettext as _

from fractor_django.workflow.states import SnoozeReason

from .masking import secrets_of_items, secrets_of_schedules
from .status import MOST_SCHEDULES, SystemStatus, system_status

# A few `RetryLater`s are normal, so an item gets a notice only after this long.
_RETRY_LATER_SECONDS = 60


def problems() -> list[str]:
    """One sentence for each reason why the system is unhealthy. Empty when all is well."""
    return problems_and_notices()[0]


def problems_and_notices(named: Callable[[], bool] = lambda: True) -> tuple[list[str], list[str]]:
    """Unless `named()`, only say how many problems there are, as each names a queue or a job."""
    try:
        now = system_status(count_cap=1)
    except (DatabaseError, InterfaceError) as error:
        # The error's text can name hosts and users, and `health/` is public.
        facts = {"error": type(error).__name__}
        return [_("The database cannot be read (%(error)s).") % facts], []
    found, notices = list(problems_of(now)), list(notices_of(now))
    if (found or notices) and not named():
        hint = _("%d problem(s). The dashboard names them, and so does this page given the token.")
        return [hint % len(found)] if found else [], []
    return found, notices


def problems_of(now: SystemStatus) -> Iterator[str]:
    """`problems()`, for a status that has been read already."""
    for queue in now.queues:
        facts = {"queue": queue.name, "age": queue.latency, "most": queue.settings.max_latency}
        if queue.paused and queue.settings.critical:
            yield _("The critical queue “%(queue)s” is paused.") % facts
        if queue.unattended:
            yield _("The queue “%(queue)s” has work and no live supervisor.") % facts
        if queue.late:
            yield (
                _("Work on “%(queue)s” has waited %(age).0f s, past its max_latency of %(most)g s.")
                % facts
            )
    # A key is made of an item's input, and may be one of its secrets.
    secrets = secrets_of_items([stall.item_id for stall in now.stalls])
    for stall in now.stalls:
        yield (
            _(
                "The dead letter %(name)s #%(item_id)d holds back the work of the ordered key "
                "“%(key)s”. Replay or discard it."
            )
            % stall._replace(key=secrets[stall.item_id].text(stall.key))._asdict()
        )
    secrets = secrets_of_schedules([pk for pk, _name, _error in now.failing_schedules])
    for pk, name, error in now.failing_schedules[:MOST_SCHEDULES]:
        texts = {"name": secrets[pk].text(name), "error": secrets[pk].text(error)}
        yield _("The schedule “%(name)s” cannot fire: %(error)s") % texts
    if now.failing_schedules[MOST_SCHEDULES:]:
        yield _("More schedules cannot fire.")
    for snooze in now.snoozed:
        if snooze.reason == SnoozeReason.MIGRATION:
            yield _("Work of %(name)s waits for a migration. Run migrate.") % snooze._asdict()
        if snooze.reason == SnoozeReason.DATABASE:
            yield _("Work of %(name)s waits for a connection to the database.") % snooze._asdict()


def notices_of(now: SystemStatus) -> Iterator[str]:
    """One sentence for each wait or failure that is worth knowing of, but may be intended."""
    secrets = secrets_of_schedules([pk for pk, _name, _error in now.fruitless_schedules])
    for pk, name, error in now.fruitless_schedules:
        texts = {"name": secrets[pk].text(name), "error": secrets[pk].text(error)}
        yield _("The last work of the schedule “%(name)s” failed: %(error)s") % texts
    for queue in now.queues:
        for name in queue.unknown:
            texts = {"queue": queue.name, "name": name}
            yield _("No supervisor of the queue “%(queue)s” has code named %(name)s.") % texts
    for snooze in now.snoozed:
        facts = snooze._asdict()
        if snooze.reason == SnoozeReason.DEPLOY:
            yield _("Work of %(name)s holds a field that the running code lacks.") % facts
        if snooze.reason == SnoozeReason.RETRY_LATER and snooze.seconds > _RETRY_LATER_SECONDS:
            yield _("%(name)s #%(item_id)d has been raising RetryLater for %(seconds)d s.") % facts

"""Says what needs an operator now."""

from collections.abc import Iterator

from django.db import DatabaseError, InterfaceError
from django.utils.translation import gettext as _

from .fleet import Fleet, fleet


def problems() -> list[str]:
    """One sentence for each reason why the system is unhealthy. Empty when all is well."""
    try:
        return list(problems_of(fleet(count_cap=1)))
    except (DatabaseError, InterfaceError) as error:
        # The error's text can name hosts and users, and `health/` is public.
        return [_("The database cannot be read (%(error)s).") % {"error": type(error).__name__}]


def problems_of(now: Fleet) -> Iterator[str]:
    """The same, for a fleet that has been read already."""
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

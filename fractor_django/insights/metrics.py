"""The system's state as Prometheus metrics."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from django.db.models import Sum

from fractor_django.core.metrics.prometheus import Family, exposition
from fractor_django.models import FailureFigure
from fractor_django.models.metrics import MINUTE
from fractor_django.store.backends.connect import database

from .attempts import job_metrics
from .counters import counters
from .errors import count_dead_letters
from .health import problems_of
from .periods import Window
from .status import COUNT_CAP, QueueSummary, system_status

_CAPPED = f"Counting stops at {COUNT_CAP}."
_QUEUE_GAUGES: dict[str, tuple[str, Callable[[QueueSummary], float]]] = {
    "size": (f"Unfinished items that are not running. {_CAPPED}", lambda queue: queue.size),
    "ready": (f"Items that could start now. {_CAPPED}", lambda queue: queue.ready),
    "running": ("Items that a supervisor has claimed.", lambda queue: queue.running),
    "latency_seconds": ("The age of the oldest ready item.", lambda queue: queue.latency),
    "paused": ("1 if it is paused.", lambda queue: queue.paused),
    "unattended": ("1 if it has work and no live supervisor.", lambda queue: queue.unattended),
}


def all_metrics() -> str:
    """Every metric, in Prometheus's text format."""
    with database().by_indexes():
        return exposition([*_present(), *_last_minutes(), *counters()])


def _present() -> Iterator[Family]:
    now = system_status()
    live = [each for each in now.supervisors if each.live]
    for name, (text, read) in _QUEUE_GAUGES.items():
        yield Family(f"queue_{name}", text, ["queue"], [(q.name, read(q)) for q in now.queues])
    yield Family("problems", "Reasons that health/ gives.", [], [(len([*problems_of(now)]),)])
    yield Family("dead_letters", f"Dead letters. {_CAPPED}", [], [(count_dead_letters(COUNT_CAP),)])
    yield Family("supervisors", "Live supervisors.", [], [(len(live),)])
    yield Family(
        "supervisor_memory_bytes",
        "Resident memory of a supervisor and its processes.",
        ["supervisor", "host"],
        [(str(each.state.pk), each.state.host, each.state.memory_bytes) for each in live],
    )


def _last_minutes() -> Iterator[Family]:
    window = Window.last(5 * MINUTE)
    window = replace(window, end=window.end - MINUTE)
    jobs = job_metrics(window)
    yield Family(
        "attempts_5m",
        "Attempts in the last five whole minutes.",
        ["name", "outcome"],
        [(job.name, "succeeded", job.attempts - job.failed) for job in jobs]
        + [(job.name, "failed", job.failed) for job in jobs],
    )
    yield Family(
        "run_time_5m_seconds",
        "Run time of the attempts in the last five whole minutes.",
        ["name", "percentile"],
        [(job.name, rank, getattr(job, f"p{rank}")) for job in jobs for rank in ("50", "95", "99")],
    )
    yield Family(
        "errors_5m",
        "Failed attempts in the last five whole minutes.",
        ["name", "category", "severity"],
        FailureFigure.objects.filter(**window.bounds)
        .values_list("name", "error_category", "error_severity")
        .annotate(Sum("failed")),
    )

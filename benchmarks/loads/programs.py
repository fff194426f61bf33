"""Jobs of many recorded steps. Each load is written once for all systems."""

from benchmarks import ledger
from benchmarks.systems.system import Result, StepRacer, expect

STEPS = 10
WARM_JOBS = 40


def one(system: StepRacer, size: int) -> float:
    """Milliseconds a step. The job times itself, so that no system's poll is on the clock."""
    first = WARM_JOBS * STEPS
    many(system, first)
    seconds = system.enqueue_program(range(first, first + size))
    system.finish(first + size - 1, lambda: system.has_finished(WARM_JOBS + 1))
    _verify(system, [seconds], first + size)
    return 1000 * (seconds() or 0) / size


def many(system: StepRacer, size: int) -> float:
    """Steps a second, from a backlog of jobs of `STEPS` each."""
    firsts = range(0, size - size % STEPS, STEPS)
    results = [system.enqueue_program(range(first, first + STEPS)) for first in firsts]
    began = system.start()
    ended = system.finish(firsts.stop - 1, lambda: system.has_finished(len(firsts)))
    _verify(system, results, STEPS * len(firsts))
    return STEPS * len(firsts) / (ended - began)


def _verify(system: StepRacer, results: list[Result], steps: int) -> None:
    ledger.verify(steps)
    expect("jobs with no result", sum(result() is None for result in results), 0)
    expect("recorded steps", system.recorded_steps(), steps)

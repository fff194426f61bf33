"""A service that factors each number on standard input: `python examples/factor_service.py`.

A line that starts with `!` goes first. It ends with its input, or on Ctrl-C.
"""

import sys
from contextlib import suppress

from fractor_django import (
    ContinuousServer,
    ErrorReporter,
    PerformanceMonitor,
    Priority,
    Work,
    Worker,
    WorkerPool,
    WorkQueue,
    WorkResult,
)


class Factor(Worker[str, str]):
    timeout = 5

    def process(self, work: Work[str]) -> str:
        number = rest = int(work.input)
        if number < 2:
            raise ValueError(f"{number} has no prime factors")
        factors, divisor = [], 2
        while divisor * divisor <= rest:
            if rest % divisor:
                divisor += 1
            else:
                factors.append(divisor)
                rest //= divisor
        return f"{number} = {' * '.join(map(str, [*factors, rest]))}"


def main() -> None:
    # A full queue makes `put` wait, so input is read no faster than it is worked.
    queue = WorkQueue(max_size=100, aging=10)
    server = ContinuousServer([WorkerPool(Factor)], work_queue=queue)
    reporter = ErrorReporter()

    @server.on_result
    @server.on_error
    def answer(result: WorkResult[str]) -> None:
        reporter.record(result, job_name="Factor")
        print(result.result or f"{result.work!r} failed: {result.error_message}", flush=True)

    with suppress(KeyboardInterrupt), PerformanceMonitor(server) as monitor, server:
        for line in sys.stdin:
            priority = Priority.HIGH if line.startswith("!") else Priority.NORMAL
            queue.put(Work(line.removeprefix("!").strip(), priority))
        queue.join()
    print(monitor.report(), reporter.formatted_report(), sep="\n", file=sys.stderr)


if __name__ == "__main__":
    main()

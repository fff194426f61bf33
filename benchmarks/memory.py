"""The in-memory supervisor beside multiprocessing.Pool, joblib and pebble.

Run `python -m benchmarks.memory` where joblib and pebble are installed. Every pool has two
processes, its default settings, and is warm; start-up is a row of its own.
"""

import argparse
import gc
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

from fractor_django import ContinuousServer, Supervisor, Work, Worker, WorkerPool
from fractor_django.pool.process import resident_bytes

from .row import judged

PROCESSES = 2
#: Seconds of CPU time to use, or bytes to measure.
Input = float | bytes
Map = Callable[[Sequence[Input]], list[float]]


def burn(seconds: Input) -> float:
    """Use that much CPU time, so that time taken by the pool's own work shows."""
    if isinstance(seconds, bytes):
        return len(seconds)
    if seconds:
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            pass
    return seconds


class Burn(Worker[Input, float]):
    def process(self, work: Work[Input]) -> float:
        return burn(work.input)


class Clock(Worker[float, float]):
    def process(self, work: Work[float]) -> float:
        return time.monotonic() - work.input


@contextmanager
def fractor() -> Iterator[Map]:
    def run(inputs: Sequence[Input]) -> list[float]:
        supervisor.results.clear()
        supervisor.add_work_items(Work(value) for value in inputs)
        return [result.result or 0.0 for result in supervisor.run().results]

    with Supervisor([WorkerPool(Burn, processes=PROCESSES)]) as supervisor:
        yield run


@contextmanager
def pool_map() -> Iterator[Map]:
    with multiprocessing.Pool(PROCESSES) as pool:
        yield lambda inputs: pool.map(burn, inputs)


@contextmanager
def pool_imap() -> Iterator[Map]:
    with multiprocessing.Pool(PROCESSES) as pool:
        yield lambda inputs: list(pool.imap_unordered(burn, inputs))


@contextmanager
def joblib_parallel() -> Iterator[Map]:
    from joblib import Parallel, delayed
    from joblib.externals.loky import get_reusable_executor

    with Parallel(n_jobs=PROCESSES) as parallel:
        yield lambda inputs: parallel(delayed(burn)(value) for value in inputs)
    # Or the next round would find these processes already started.
    get_reusable_executor(reuse=True).shutdown()


@contextmanager
def pebble_pool() -> Iterator[Map]:
    from pebble import ProcessPool

    with ProcessPool(PROCESSES) as pool:
        yield lambda inputs: list(pool.map(burn, inputs).result())


POOLS: dict[str, Callable[[], AbstractContextManager[Map]]] = {
    "fractor": fractor,
    "Pool.map": pool_map,
    "imap_unordered": pool_imap,
    "joblib": joblib_parallel,
    "pebble": pebble_pool,
}


def _skewed(position: float) -> Callable[[int], Sequence[Input]]:
    def inputs(size: int) -> list[float]:
        before = round(position * size)
        return [0.0] * before + [0.25] * 8 + [0.0] * (size - before)

    return inputs


#: Each load's size, and what makes its inputs from a size.
LOADS: dict[str, tuple[int, Callable[[int], Sequence[Input]]]] = {
    "no_ops": (100_000, lambda size: [0.0] * size),
    "1_ms": (2000, lambda size: [0.001] * size),
    "8_slow_first": (1000, _skewed(0)),
    "8_slow_midway": (1000, _skewed(0.5)),
    "8_slow_last": (1000, _skewed(1)),
    # Each is an object of its own, or a pickle of several would hold it only once.
    "8_MiB": (40, lambda size: [bytes([n % 256]) * 2**23 for n in range(size)]),
}
#: For a load, how many times as fast as each of some peers ours is to be.
TARGETS: dict[str, dict[str, float]] = {
    "no_ops": {"joblib": 1.3},
    "8_MiB": {"Pool.map": 1, "imap_unordered": 1},
}


def measure(pool: str, inputs: Sequence[Input]) -> tuple[float, float]:
    """Seconds until a new pool's first results, and then seconds for `inputs`."""
    # Or this pool would pay for collecting the garbage of the one before it.
    gc.collect()
    began = time.perf_counter()
    with POOLS[pool]() as run:
        run([0.0] * PROCESSES)
        start_up = time.perf_counter() - began
        run([0.1] * PROCESSES)
        began = time.perf_counter()
        outputs = run(inputs)
        elapsed = time.perf_counter() - began
    if sorted(outputs) != sorted(len(each) if isinstance(each, bytes) else each for each in inputs):
        raise AssertionError(f"{pool} returned the wrong results.")
    return start_up, elapsed


def compare(pools: list[str], loads: list[str], rounds: int, scale: float) -> None:
    print(f"Seconds, median of {rounds}; in brackets, times the ideal.")
    print(f"{'':16}" + "".join(f"{pool:>16}" for pool in pools))
    start_ups: dict[str, list[float]] = {pool: [] for pool in pools}
    for name in loads:
        size, make = LOADS[name]
        inputs = make(max(round(size * scale), PROCESSES))
        times: dict[str, list[float]] = {pool: [] for pool in pools}
        for _ in range(rounds):
            for pool in pools:
                start_up, elapsed = measure(pool, inputs)
                start_ups[pool].append(start_up)
                times[pool].append(elapsed)
        ideal = sum(each for each in inputs if isinstance(each, float)) / PROCESSES
        medians = {pool: statistics.median(times[pool]) for pool in pools}
        cells = [f"{t:.3f} ({t / ideal:.3f})" if ideal else f"{t:.3f}" for t in medians.values()]
        print(f"{name:16}" + "".join(f"{cell:>16}" for cell in cells), flush=True)
        ranges = [f"{min(times[pool]):.2f} to {max(times[pool]):.2f}" for pool in pools]
        print(f"{f'  of {len(inputs):,}':16}" + "".join(f"{each:>16}" for each in ranges))
        for peer, bound in TARGETS.get(name, {}).items():
            if {"fractor", peer} <= medians.keys():
                ratio = medians[peer] / medians["fractor"]
                print(f"  {judged(f'{ratio:.2f}x {peer}', ratio, bound, at_least=True)}")
    print(f"{'start-up':16}" + "".join(f"{statistics.median(start_ups[p]):16.3f}" for p in pools))


def stream_memory(count: int) -> None:
    supervisor = Supervisor([WorkerPool(Burn, processes=PROCESSES)])
    supervisor.add_work_items(Work(0.0) for _ in range(count))
    sizes = []
    began = time.perf_counter()
    for number, _ in enumerate(supervisor.stream(), 1):
        if number % max(count // 10, 1) == 0:
            sizes.append(sum(map(resident_bytes, (os.getpid(), *supervisor.status().pids))))
    print(
        f"stream() of {supervisor.results.succeeded:,} in {time.perf_counter() - began:.1f} s; "
        f"MiB of all processes at each tenth: {' '.join(f'{s / 2**20:.0f}' for s in sizes)}"
    )


def idle_server(seconds: float = 3.0, puts: int = 200) -> None:
    import psutil

    server = ContinuousServer([WorkerPool(Clock, processes=PROCESSES)])
    delays: list[float] = []
    server.on_result(lambda result: delays.append(result.result or 0.0))
    with server:
        processes = [psutil.Process(pid) for pid in (os.getpid(), *server.status().pids)]
        before = sum(sum(process.cpu_times()[:2]) for process in processes)
        time.sleep(seconds)
        used = sum(sum(process.cpu_times()[:2]) for process in processes) - before
        for _ in range(puts):
            time.sleep(0.01)
            server.work_queue.put(Work(time.monotonic()))
            server.work_queue.join()
    cuts = statistics.quantiles(delays, n=100)
    print(
        f"Idle server: {used / seconds:.2%} of a core; from put() to process(), "
        f"median {cuts[49] * 1000:.2f} ms, p95 {cuts[94] * 1000:.2f} ms"
    )


def main(arguments: Sequence[str] = ()) -> None:
    """Print the table, then the figures of streaming and of an idle server."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pools", nargs="+", choices=POOLS, default=list(POOLS))
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument(
        "--stream", type=int, default=10_000_000, help="items to stream; 0 for the table alone"
    )
    parser.add_argument("--scale", type=float, default=1, help="multiplies each load's size")
    options = parser.parse_args(arguments)
    compare(options.pools, options.loads, options.rounds, options.scale)
    if options.stream:
        stream_memory(options.stream)
        idle_server()


if __name__ == "__main__":
    main(sys.argv[1:])

"""Times each feature at two sizes, to show what does not scale. Only our side runs."""

from argparse import Namespace
from statistics import median

from .track import Track
from .trial import OURS, Measurement

#: Each row's load, and its larger size. The smaller is a tenth of it.
SIZES = {
    "no_ops": ("own.no_ops", 200_000),
    "functions": ("own.functions", 200_000),
    "middleware": ("own.middleware", 200_000),
    "single_no_ops": ("own.single_no_ops", 20_000),
    "single_functions": ("own.single_functions", 20_000),
    "runs": ("own.runs", 10_000),
    "stream": ("own.stream", 100_000),
    "atomic": ("own.atomic", 20_000),
    "one_key": ("own.one_key", 20_000),
    "many_keys": ("own.many_keys", 100_000),
    "few_fair_keys": ("tenants.few_fair_keys", 200_000),
    "many_fair_keys": ("tenants.many_fair_keys", 200_000),
    "ordered": ("tenants.ordered", 100_000),
    "batched_map": ("batches.batched_map", 1_000_000),
    "batched_items": ("batches.batched_items", 200_000),
    "failing": ("own.failing", 100_000),
    "large_inputs": ("own.large_inputs", 200),
    "tasks_api": ("own.tasks_api", 10_000),
    "async_task": ("own.async_task", 10_000),
    "prune": ("own.prune", 1_000_000),
    "start_up": ("own.start_up", 100_000),
    "customers": ("customers.customers", 1_000_000),
}
FEWEST = 20
MOST_GROWTH = 1.3

_LINE = "{:27}{:11}{:>10}{:>16}{:>6}{:>11}{:>16}{:>6}{:>8} {}"


def wide(track: Track, options: Namespace) -> None:
    """Print the time per item, and the peak memory of the largest process."""
    print(_LINE.format("", "", *("size", "per item", "MiB") * 2, "growth", ""))
    for name in options.rows:
        load, large = SIZES[name]
        small = max(round(large * options.scale / 10), FEWEST)
        for database in options.databases:
            results: dict[int, list[Measurement]] = {small: [], 10 * small: []}
            for size in list(results) * options.rounds:
                if result := track.measure(load, OURS, database, size, options.supervisors):
                    results[size].append(result)
            if not all(results.values()):
                print(f"{name:27}{database:11}FAILED")
                continue
            for part in results[small][0].figures:
                print(_line(name, part, database, results))


def _line(name: str, part: str, database: str, results: dict[int, list[Measurement]]) -> str:
    cells, times = [], []
    for size, measurements in results.items():
        seconds = median(each.figures[part] for each in measurements)
        # Start-up has no items: its size is that of the backlog.
        times.append(seconds if part == "whole" else seconds / size)
        peak = max(each.peak_bytes for each in measurements)
        cells += [f"{size:,}", f"{times[-1] * 1e6:,.1f} us", f"{peak / 2**20:.0f}"]
    growth = times[1] / times[0]
    note = f"over {MOST_GROWTH}" if growth > MOST_GROWTH else ""
    return _LINE.format(f"{name}: {part}", database, *cells, f"{growth:.2f}x", note).rstrip()

"""Races the systems of each row in turn, and prints medians and ratios against the targets."""

import time
from argparse import Namespace
from statistics import median

from .row import Entry, Figures, Row, verdict
from .table import GROUPS, ROWS
from .track import Track
from .trial import BARE_LOOP, OURS


def race(track: Track, options: Namespace) -> None:
    """Print each chosen row as soon as it is done."""
    for name in dict.fromkeys(row for each in options.rows for row in GROUPS.get(each, [each])):
        row, began = ROWS[name], time.monotonic()
        sizes = {
            entry: max(round(entry.size * options.scale), entry.fewest, row.fewest)
            for entry in row.entries
            if entry.database in options.databases
            and (entry.system in (OURS, BARE_LOOP) or not options.ours)
        }
        if sizes:
            trials = _run(track, row, sizes, 1 if row.once else options.rounds)
            print(f"\n{row.title} ({name}, took {time.monotonic() - began:.0f} s)")
            _print(row, sizes, trials)


def _run(
    track: Track, row: Row, sizes: dict[Entry, int], rounds: int
) -> dict[Entry, list[Figures]]:
    trials: dict[Entry, list[Figures]] = {entry: [] for entry in sizes}
    for turn in range(rounds):
        # Back and forth, so that a drift in the machine's speed favours nobody.
        for entry, size in list(sizes.items())[:: -1 if turn % 2 else 1]:
            load = entry.load or row.load
            if result := track.measure(load, entry.system, entry.database, size, entry.supervisors):
                trials[entry].append(_by_unit(result.figures, row.unit, size))
    return trials


def _by_unit(figures: Figures, unit: str, size: int) -> Figures:
    if seconds := figures.get("work"):
        return {unit: size / seconds if unit.endswith("/s") else 1000 * seconds / size}
    return {name or unit: value for name, value in figures.items()}


def _print(row: Row, sizes: dict[Entry, int], trials: dict[Entry, list[Figures]]) -> None:
    medians: dict[Entry, Figures] = {}
    width = 2 + max(len(entry.label) for entry in sizes)
    for entry, results in trials.items():
        head = f"  {entry.label:{width}}{entry.database:11}{sizes[entry]:>9,}"
        if not results:
            print(f"{head}  FAILED")
            continue
        values = {unit: [figures[unit] for figures in results] for unit in results[0]}
        medians[entry] = {unit: median(each) for unit, each in values.items()}
        print(f"{head}  " + "; ".join(_spread(each, unit) for unit, each in values.items()))
    for target in row.targets:
        if line := verdict(row, target, medians):
            print(f"  {line}")


def _spread(values: list[float], unit: str) -> str:
    digits = 0 if median(values) >= 100 else 2 if median(values) >= 1 else 3
    middle, low, high = (f"{pick(values):,.{digits}f}" for pick in (median, min, max))
    return f"{middle:>7} {unit}" + (f" ({low} to {high})" if len(values) > 1 else "")

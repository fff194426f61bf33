"""Races the systems of each row in turn, and prints medians and ratios against the targets."""

from argparse import Namespace
from statistics import median

from .table import ROWS, Entry, Row, Target
from .track import OURS, Track


def race(track: Track, options: Namespace) -> None:
    """Print each chosen row as soon as it is done."""
    for load in options.rows:
        row = ROWS[load]
        sizes = {
            entry: max(round(entry.size * options.scale), entry.fewest, row.fewest)
            for entry in row.entries
            if entry.database in options.databases and (entry.system == OURS or not options.ours)
        }
        figures: dict[Entry, list[float]] = {entry: [] for entry in sizes}
        for turn in range(options.rounds):
            # Back and forth, so that a drift in the machine's speed favours nobody.
            for entry in list(sizes)[:: -1 if turn % 2 else 1]:
                if result := track.measure(load, entry.system, entry.database, sizes[entry]):
                    figures[entry].append(result.figures[load])
        print(f"\n{row.title} ({load}), {row.unit}")
        for entry, values in figures.items():
            print(f"  {entry.system:9}{entry.database:11}{sizes[entry]:>9,}  {_spread(values)}")
        medians = {entry: median(values) for entry, values in figures.items() if values}
        for target in row.targets:
            if line := verdict(row, target, medians):
                print(f"  {line}")


def verdict(row: Row, target: Target, medians: dict[Entry, float]) -> str | None:
    """Whether the target is met, or `None` where a figure for it is missing."""
    ours = next((v for e, v in medians.items() if e[:2] == (OURS, target.database)), None)
    if ours is None or (target.peer and target.peer not in medians):
        return None
    if target.peer:
        ratio = ours / medians[target.peer]
        ratio = ratio if row.unit.endswith("/s") else 1 / ratio
        met, claim = ratio >= target.bound, f"{ratio:.2f}x {target.peer.system}, target at least"
    else:
        met, claim = ours <= target.bound, f"{ours:.2f}, target at most"
    return f"{'met' if met else 'MISSED':9}{target.database:11}{claim} {target.bound:g}"


def _spread(values: list[float]) -> str:
    if not values:
        return "FAILED"
    digits = 0 if median(values) >= 100 else 2
    middle, low, high = (f"{pick(values):,.{digits}f}" for pick in (median, min, max))
    return f"{middle:>10}  ({low} to {high})"

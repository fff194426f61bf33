"""What a row of the race is made of, and whether its targets are met."""

from typing import NamedTuple

from .trial import OURS

#: Each figure of an entry, by its unit. A unit that ends in /s is a rate. Of any other, less is
#: better.
Figures = dict[str, float]


class Entry(NamedTuple):
    """A system on a store. Rates let slow systems have fewer jobs, so each takes about as long."""

    system: str
    database: str
    size: int
    #: What `--scale` cannot go below. With fewer, one process would prefetch them all.
    fewest: int = 0
    #: Another load than the row's, and what the output calls that variant.
    load: str = ""
    variant: str = ""
    supervisors: int = 1

    @property
    def label(self) -> str:
        return self.variant or self.system


class Target(NamedTuple):
    """`ours` is `bound` times as good as `peer`, or with no peer its figure reaches `bound`."""

    ours: Entry
    bound: float
    peer: Entry | None = None
    #: Which figure, if not the row's.
    unit: str = ""
    #: Whether `bound` is how many times worse than `peer` it may be.
    within: bool = False


class Row(NamedTuple):
    """One comparison: a load, who runs it, and our targets."""

    title: str
    load: str
    unit: str
    entries: list[Entry]
    targets: list[Target]
    fewest: int = 20
    #: Whether its set-up is so long that it has one round, whatever `--rounds` says.
    once: bool = False


def verdict(row: Row, target: Target, medians: dict[Entry, Figures]) -> str | None:
    """Whether the target is met, or `None` where a figure for it is missing."""
    if target.ours not in medians or (target.peer and target.peer not in medians):
        return None
    unit = target.unit or row.unit
    value, at_least = medians[target.ours][unit], unit.endswith("/s")
    if target.peer:
        ratio = value / medians[target.peer][unit]
        value, at_least = ratio if at_least != target.within else 1 / ratio, not target.within
        claim = f"{value:.2f}x {'the time of ' if target.within else ''}{target.peer.label}"
        claim += f" ({unit})" if target.unit else ""
    else:
        claim = f"{value:,.2f} {unit}"
    variant = "" if target.ours.label == OURS else f"{target.ours.label}: "
    return judged(f"{target.ours.database:11}{variant}{claim}", value, target.bound, at_least)


def judged(claim: str, value: float, bound: float, at_least: bool) -> str:
    """The line that is printed for a target."""
    met = value >= bound if at_least else value <= bound
    side = "least" if at_least else "most"
    return f"{'met' if met else 'MISSED':9}{claim}, target at {side} {bound:,g}"

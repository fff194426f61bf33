"""Stands in for a language model, and for the tool that it may ask for."""

from dataclasses import dataclass
from zlib import crc32


@dataclass(frozen=True)
class Bug:
    """A symptom that the release `good` lacks and the release `bad` has."""

    symptom: str
    good: int
    bad: int


@dataclass(frozen=True)
class Trial:
    """What the tool has found in one release."""

    release: int
    has_bug: bool


@dataclass(frozen=True)
class Move:
    """The model's reply: a release to try next, or else its answer."""

    try_release: int | None = None
    answer: str = ""


def next_move(bug: Bug, trials: list[Trial]) -> Move:
    """Choose from all that has been found so far."""
    good = max([bug.good, *(each.release for each in trials if not each.has_bug)])
    bad = min([bug.bad, *(each.release for each in trials if each.has_bug)])
    if bad - good > 1:
        return Move(try_release=(good + bad) // 2)
    return Move(answer=f"Release {bad} brought it in.")


def try_release(bug: Bug, release: int) -> Trial:
    """Look for the symptom in one release. The symptom's text decides where it began."""
    first_bad = bug.bad - crc32(bug.symptom.encode()) % (bug.bad - bug.good)
    return Trial(release, release >= first_bad)

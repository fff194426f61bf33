"""Lets the attempts of one chunk share their reads of the database.

The attempts run the same code and mostly ask the same things, so the first to ask reads for all.
"""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from time import monotonic
from typing import Any, TypeVar

from fractor_django.store.columns import INLINE_CHARACTERS
from fractor_django.store.states.outcomes import Claim

from .sequences import off_loop

T = TypeVar("T")
#: A function that reads values by id, given the asker's id, all the ids and any more arguments.
#: It leaves out large values, except the asker's.
Loader = Callable[..., Mapping[int, T]]

_ITEM, _RUN = Claim._fields.index("id"), Claim._fields.index("run_id")
CLAIM_FIELDS = len(Claim._fields)


def own_or_small(key: str, *texts: str) -> str:
    """A loader's condition, whose parameter is the asker's id. It bounds a chunk's memory."""
    size = " + ".join(f"{{size:{text}}}" for text in texts)
    return f"({key} = ? OR coalesce({size}, 0) <= {INLINE_CHARACTERS})"


class Reads:
    """A chunk's cache of reads. It is only for what does not change while an item is claimed."""

    def __init__(self, claims: Sequence[tuple[Any, ...]] = (), run_ids: Sequence[int] = ()) -> None:
        #: The time spent on reads for the whole chunk, since the owner last reset this.
        self.shared_seconds = 0.0
        self._claims, self._run_ids = claims, run_ids
        self._found: dict[Hashable, dict[int, Any]] = {}

    def handed_over(self, run_id: int, job: str) -> str | None:
        """A job's output, if it came with a claim of that run, or from an attempt of the chunk."""
        return self._outputs.get(run_id, {}).get(job)

    def hand_over(self, claim: Claim, result_json: str) -> None:
        """Keep a small result that has committed, for the attempts that come after it."""
        if len(result_json) <= INLINE_CHARACTERS:
            self._outputs.setdefault(claim.run_id, {})[claim.name.rpartition(".")[2]] = result_json

    @cached_property
    def _outputs(self) -> dict[int | None, dict[str, str]]:
        return {c[_RUN]: c[-1] for c in self._claims if len(c) > CLAIM_FIELDS}

    def of_item(self, load: Loader[T], item_id: int, *arguments: Hashable) -> T:
        return self._read(load, item_id, (claim[_ITEM] for claim in self._claims), arguments)

    def of_run(self, load: Loader[T], run_id: int, *arguments: Hashable) -> T:
        others = self._run_ids or (claim[_RUN] for claim in self._claims)
        return self._read(load, run_id, others, arguments)

    def _read(
        self, load: Loader[T], own: int, others: Iterable[int], arguments: tuple[Hashable, ...]
    ) -> T:
        found: dict[int, T] = self._found.setdefault((load, arguments), {})
        if not found:
            began, ids = monotonic(), list({own, *filter(None, others)})
            found.update(off_loop(lambda: load(own, ids, *arguments)))
            self.shared_seconds += monotonic() - began
        elif own not in found:
            found.update(off_loop(lambda: load(own, [own], *arguments)))
        return found[own]

"""Chooses the pool for each piece of work."""

from typing import Any

from fractor_django.core.signature import worker_signature
from fractor_django.core.work import Work
from fractor_django.core.worker import Worker

from .station import Station
from .worker_pool import WorkerPool

Destination = type[Worker[Any, Any]] | WorkerPool


class Routes(dict[type, Station]):
    """Maps a class of work to its station, and raises where there is not exactly one."""

    def __init__(self, stations: list[Station]) -> None:
        self.stations = stations

    def to(self, destination: Destination | None) -> "Routes":
        """The routes that lead to `destination` alone, if one is named."""
        if destination is None:
            return self
        named = [s for s in self.stations if destination in (s.spec, s.spec.worker)]
        if len(named) != 1:
            raise ValueError(
                f"to={destination!r} must name one of the pools ({_names(self.stations)}) "
                f"by its worker or its WorkerPool, but it names {len(named)}."
            )
        return Routes(named)

    def __missing__(self, cls: type) -> Station:
        if not issubclass(cls, Work):
            raise TypeError(f"Expected Work, not {cls.__name__}. Wrap each input: Work(value).")
        fitting = self.stations
        if len(fitting) > 1:
            taken = {s: worker_signature(s.spec.worker).work_class for s in fitting}
            fitting = [s for s in taken if issubclass(cls, taken[s])]
            # A worker that takes any Work gets only what no other asks for.
            fitting = [s for s in fitting if taken[s] is not Work] or fitting
        if len(fitting) != 1:
            raise ValueError(
                f"{cls.__name__} fits {_names(fitting) or 'no pool'}, and must fit exactly one. "
                "Pass to=, or annotate each worker's process() with its own subclass of Work."
            )
        self[cls] = fitting[0]
        return fitting[0]


def _names(stations: list[Station]) -> str:
    return " and ".join(station.name for station in stations)

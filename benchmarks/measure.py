"""The process of one trial: runs its load, and leaves a `Measurement` in its folder."""

import resource
import sys
from importlib import import_module
from pkgutil import resolve_name

import msgspec

from .trial import IN_DJANGO, Measurement, current

RESULT = "measurement.json"


def main() -> None:
    """Run the trial that the environment describes."""
    trial = current()
    if trial.system in IN_DJANGO:
        import_module("django").setup()
    load = resolve_name(f"benchmarks.loads.{trial.load.replace('.', ':')}")
    if trial.load == "own.prepare":
        figures = load(None, trial.size)
    else:
        system = import_module(f"benchmarks.systems.{trial.system}").System()
        try:
            figures = load(system, trial.size)
        finally:
            system.stop()
    named = figures if isinstance(figures, dict) else {"": figures}
    trial.path(RESULT).write_bytes(msgspec.json.encode(Measurement(named, _peak_bytes())))


def _peak_bytes() -> int:
    whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * max(resource.getrusage(who).ru_maxrss for who in whose)


if __name__ == "__main__":
    main()

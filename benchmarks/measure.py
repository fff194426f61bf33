"""The process of one trial: runs its load, and leaves a `Measurement` in its folder."""

import resource
import sys
from importlib import import_module

import msgspec

from . import loads
from .trial import Measurement, current

RESULT = "measurement.json"


def main() -> None:
    """Run the trial that the environment describes."""
    trial = current()
    if trial.system == "fractor":
        import_module("django").setup()
    load = getattr(loads, trial.load, None) or getattr(
        import_module("benchmarks.own_loads"), trial.load
    )
    if trial.load == "prepare":
        figures = load(None, trial.size)
    else:
        system = import_module(f"benchmarks.systems.{trial.system}").System()
        try:
            figures = load(system, trial.size)
        finally:
            system.stop()
    named = figures if isinstance(figures, dict) else {trial.load: figures}
    trial.path(RESULT).write_bytes(msgspec.json.encode(Measurement(named, _peak_bytes())))


def _peak_bytes() -> int:
    whose = (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * max(resource.getrusage(who).ru_maxrss for who in whose)


if __name__ == "__main__":
    main()

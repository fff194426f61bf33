"""The plain jobs, and those of the trial's topic. No supervisor knows of another topic's."""

from importlib import import_module
from importlib.util import find_spec

from benchmarks.trial import current

from . import plain  # noqa: F401

if find_spec(_topic := f"{__name__}.{current().topic}"):
    import_module(_topic)

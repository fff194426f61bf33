"""`python -m benchmarks [race | wide | memory | dashboard] [options]`, or `make bench`."""

import os
import platform
import signal
import subprocess
import sys
from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Collection, Sequence
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from .race import race
from .stores import KINDS
from .table import GROUPS, ROWS
from .track import ROOT, Track
from .wide import SIZES, wide

# These have options of their own, and set Django up in their own ways.
STANDALONE = {"memory": "the in-memory supervisor and its peers", "dashboard": "the pages"}
PACKAGES = (
    "django",
    "psycopg",
    "huey",
    "pgqueuer",
    "dramatiq",
    "chancy",
    "dbos",
    "absurd-sdk",
    "celery",
    "django-q2",
)


def main(arguments: Sequence[str]) -> int:
    """Return 1 if a trial failed. A missed target is printed, and is no failure."""
    if arguments and arguments[0] in STANDALONE:
        module = f"benchmarks.{arguments[0]}"
        return subprocess.call([sys.executable, "-m", module, *arguments[1:]], cwd=ROOT)
    named = arguments and arguments[0] in ("race", "wide", "-h", "--help")
    options = _parser().parse_args(arguments if named else ["race", *arguments])
    options.directory.mkdir(parents=True, exist_ok=True)
    print(_machine(), f"Medians of {options.rounds} round(s).", sep="\n")
    with Track(options.directory.resolve(), options.history) as track:
        options.suite(track, options)
    return int(track.failures > 0)


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="python -m benchmarks")
    suites = parser.add_subparsers()
    racing = suites.add_parser("race", help="our side beside its peers (the default)")
    _add_options(racing, [*GROUPS, *ROWS], KINDS, rounds=3)
    racing.add_argument("--ours", action="store_true", help="leave the peers out")
    racing.set_defaults(suite=race)
    widening = suites.add_parser("wide", help="each feature at two sizes")
    _add_options(widening, SIZES, KINDS[:2], rounds=1)
    widening.add_argument("--supervisors", type=_count, default=1, help="of two processes each")
    widening.set_defaults(suite=wide)
    for name, subject in STANDALONE.items():
        suites.add_parser(name, help=subject)
    return parser


def _add_options(
    parser: ArgumentParser, rows: Collection[str], databases: Collection[str], rounds: int
) -> None:
    add = parser.add_argument
    add("--rows", nargs="+", choices=rows, default=list(rows))
    add("--databases", nargs="+", choices=databases, default=list(databases))
    add("--rounds", type=_count, default=rounds)
    add("--scale", type=float, default=1, help="multiplies every size")
    add("--history", type=_count, default=0, help="finished items already in our table")
    # Not the temporary folder: that may be in memory, where a sync costs nothing.
    add("--directory", type=Path, default=ROOT / "var", help="where SQLite's files go")


def _count(text: str) -> int:
    if int(text) < 1:
        raise ArgumentTypeError(f"must be 1 or more, not {text}")
    return int(text)


def _machine() -> str:
    versions = [f"Python {platform.python_version()}"]
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions.append(f"{package} {metadata.version(package)}")
    return (
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPUs, "
        f"load average {os.getloadavg()[0]:.1f}; {', '.join(versions)}"
    )


if __name__ == "__main__":
    # So that `timeout` too leaves no store behind.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main(sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)

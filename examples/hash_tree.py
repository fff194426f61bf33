"""Print the SHA-256 of every file under a folder: `python examples/hash_tree.py FOLDER`."""

import argparse
import hashlib
import sys
from pathlib import Path

from fractor_django import Interrupted, Supervisor, Work, Worker, WorkerPool


class HashFile(Worker[Path, str]):
    timeout = 600

    def process(self, work: Work[Path]) -> str:
        with work.input.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder
    if not folder.is_dir():
        parser.error(f"{folder} is not a folder")

    supervisor = Supervisor([WorkerPool(HashFile)])
    supervisor.add_work_items(Work(path) for path in folder.rglob("*") if path.is_file())
    try:
        for result in supervisor.stream():
            assert result.work is not None
            # Quoted, because a file's name may hold a line break or a terminal's escape.
            name = repr(str(result.work.input))
            if result.success:
                print(result.result, name)
            else:
                print(f"{name}: {result.error_message}", file=sys.stderr)
    except Interrupted:
        return 130
    return 1 if supervisor.results.failed else 0


if __name__ == "__main__":
    sys.exit(main())

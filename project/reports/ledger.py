"""Reads a region's amounts from its CSV file."""

import csv
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path

FILES = {path.stem: path for path in sorted(Path(__file__).with_name("data").glob("*.csv"))}


def entries(region: str) -> Iterator[tuple[str, Decimal]]:
    """Each row's data type and amount."""
    if region not in FILES:
        raise ValueError(f"There is no region {region!r}. There are: {', '.join(FILES)}.")
    with FILES[region].open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            yield row["data_type"], Decimal(row["amount"])

"""`python -m benchmarks.import_script FILE`: the customer import as one plain process."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

import django

BATCH = 1000


def main(path: str) -> None:
    """Load the valid rows, with a commit for each batch, and drop the others."""
    from django.utils.timezone import localdate

    from project.customers.models import Customer
    from project.customers.reading import read_rows
    from project.customers.rules import RejectedRow, check
    from project.customers.tidying import tidy

    def valid() -> Iterator[Customer]:
        today = localdate()
        for row in read_rows(path):
            with suppress(RejectedRow):
                data = check(tidy(row), today)
                yield Customer(
                    data.id, data.name, data.email, data.phone, data.signup_date, data.country
                )

    customers = valid()
    while batch := list(islice(customers, BATCH)):
        Customer.objects.bulk_create(batch)


if __name__ == "__main__":
    django.setup()
    main(sys.argv[1])

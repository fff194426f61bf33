import random
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from itertools import permutations

from django.db import connections, transaction

from project.customers.loading import upsert
from project.customers.models import Customer, Superseded
from project.customers.records import CustomerData, Place


def customer(number, line, file_number=0):
    place, name = Place("a.csv", file_number, line), f"{file_number} {line}"
    return CustomerData(place, number, name, "a@example.com", "", date(2024, 1, 1), "")


def superseded(run_id):
    return set(Superseded.objects.filter(run_id=run_id).values_list("file_number", "line"))


def test_the_last_row_of_the_latest_import_wins_in_whatever_order_rows_arrive(db):
    turns = [(1, 5, 900), (2, 0, 30), (2, 1, 2), (2, 1, 10)]
    for number, order in enumerate(permutations(turns)):
        Superseded.objects.all().delete()
        for run_id, file_number, line in order:
            upsert([customer(number, line, file_number)], run_id)
        assert superseded(2) == {(0, 30), (1, 2)}
        assert superseded(1) == (set() if order[0] == turns[0] else {(5, 900)})
    assert [each.name for each in Customer.objects.all()] == ["1 10"] * 24


def test_a_thousand_customers_take_a_few_statements_and_may_be_loaded_again(
    db, django_assert_num_queries
):
    with django_assert_num_queries(2):
        upsert([customer(number, number) for number in range(1000)], 1)
    later = [customer(line % 900, line) for line in range(1800, 2800)]
    with django_assert_num_queries(4):
        upsert(later, 1)
    upsert(later, 1)
    assert (Customer.objects.count(), len(superseded(1))) == (1000, 1000)
    assert Customer.objects.get(id=0).name == "0 2700"


def test_loads_that_share_ids_can_run_side_by_side(transactional_db, postgresql_only):
    def load(rows):
        with transaction.atomic():
            upsert(rows, 1)
        connections.close_all()

    rows = [customer(line % 200, line) for line in range(4000)]
    random.Random(1).shuffle(rows)
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(load, [rows[start::20] for start in range(20)]))
    assert {each.name for each in Customer.objects.all()} == {f"0 {n}" for n in range(3800, 4000)}
    assert superseded(1) == {(0, line) for line in range(3800)}

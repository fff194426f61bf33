import pytest

from fractor_django.admin import browsing, search, unexpanded
from fractor_django.models import DeadLetter, WorkItem
from fractor_django.testing import drain
from tests.integration.admin.pages import dead_letters, text_of, url
from tests.sample.workers.basic import Double, Echo, Raise
from tests.sample.workflows.basic import Pipeline
from tests.sample.workflows.dashboard import Wide


@pytest.fixture
def short_pages(monkeypatch):
    monkeypatch.setattr(browsing, "PAGE", 2)
    monkeypatch.setattr(browsing, "SCAN_LIMIT", 5)
    monkeypatch.setattr(browsing, "FILTER_LIMIT", 12)


def walk(client, section="workitem", **query):
    """Each page of a list, following its cursor."""
    pages = []
    while not pages or pages[-1].next_cursor:
        cursor = {"cursor": pages[-1].next_cursor} if pages else {}
        response = client.get(url(f"{section}_changelist"), query | cursor)
        pages.append(response.context["paging"])
        assert ("This search stopped" in text_of(response)) == pages[-1].bounded
    return pages


def found(client, section="workitem", **query):
    return [pk for paging in walk(client, section, **query) for pk in paging.ids]


def test_a_bounded_search_says_so_and_goes_on_to_every_match(admin_client, short_pages):
    wanted = {0, 1, 2, 3, 9, 10, 22}
    items = [Echo.enqueue("needle" if n in wanted else "hay") for n in range(23)]
    assert found(admin_client, q="NEEDLE") == [items[n].pk for n in sorted(wanted, reverse=True)]
    assert any(paging.bounded for paging in walk(admin_client, q="needle"))
    assert found(admin_client) == [item.pk for item in reversed(items)]


def test_ready_items_are_listed_as_they_will_run_to_the_end(admin_client, short_pages):
    items = [Echo.enqueue(n, priority=4 - n // 2) for n in range(7)]
    assert found(admin_client, state="ready") == [items[n].pk for n in (6, 4, 5, 2, 3, 0, 1)]


@pytest.mark.parametrize("state", ["", "ready"])
def test_filters_come_before_the_searchs_bound_and_both_go_on(admin_client, short_pages, state):
    wanted = [3, 4, 5, 11, 12, 26]
    items = [(Double if n in (*wanted, 6) else Echo).enqueue(700 + (n == 6)) for n in range(30)]
    query = {"name": "Double", "q": "700", "state": state}
    assert sorted(found(admin_client, **query)) == [items[n].pk for n in wanted]
    # Only the filter's own bound cuts a page short, as few rows pass it.
    assert {paging.scanned for paging in walk(admin_client, **query)} == {0, 12}


def test_any_text_that_a_page_shows_is_found(admin_client):
    given = {"email": "Émile@example.com", "token": "hunter", "number": 3456, "said": 'a "b"'}
    item, large = Echo.enqueue(given, unique_key="order 9"), Echo.enqueue(["x" * 3000, "late"])
    doubled, run = Double.enqueue(40404), Pipeline(account="Zoë", sizes=[]).enqueue()
    [letter] = dead_letters(Raise, "business")
    for section, texts, expected in [
        ("workitem", ["émile@", '"number": 3456', '"number":3456', 'a "b"', r"a \"b"], [item]),
        ("workitem", [f'"token": "{"*" * 20}", "number"', "ORDER 9", str(item)], [item]),
        ("workitem", ["late", '"late"]'], [large]),
        ("workitem", ["80808", "Double"], [doubled]),
        ("workitem", ["hunter", '"token": "h', "3456 number"], []),
        ("deadletter", ["BusinessError", "BusinessError: no stock", '"sku": 7'], [letter]),
        ("workflowrun", ["ZOË", '"account": "Zo', f"#{run.pk}", "Pipeline"], [run]),
    ]:
        for text in texts:
            assert found(admin_client, section, q=text) == [each.pk for each in expected], text
    assert found(admin_client, name="Double") == [doubled.pk]
    assert found(admin_client, "workflowrun", name="Pipeline") == [run.pk]


def test_a_search_of_long_values_stops_early_and_goes_on(admin_client, monkeypatch):
    monkeypatch.setattr(search, "LONG_TEXT", 1)
    items = [Echo.enqueue(["x" * 3000 * (n % 2), f"n{n % 3}"]) for n in range(45)]
    assert found(admin_client, q="n0") == [item.pk for item in reversed(items[::3])]
    assert len(walk(admin_client, q="n0")) == 3


def test_elements_that_are_not_items_yet_are_announced_and_searched(
    admin_client, stepper, short_pages, monkeypatch
):
    monkeypatch.setattr(unexpanded, "_PAGES", 1)
    run = Wide(size=3100).enqueue()
    stepper.execute(stepper.claim())
    query, values = {"run": run.pk, "name": "Wide", "q": "099", "element": 0}, []
    while query["element"] is not None:
        response = admin_client.get(url("workitem_changelist"), query)
        assert "2,100 elements of maps are not work items yet" in text_of(response)
        values += [row.value for row in response.context["elements"].rows]
        query["element"] = response.context["elements"].next_cursor
    assert values == ["1099", "2099", "3099"]


def test_each_filter_picks_its_items(admin_client):
    run = Pipeline(account="a", sizes=[7]).enqueue()
    value, business = dead_letters(Raise, "value", "business")
    mail, later = Double.enqueue(1, queue="mail"), Echo.enqueue(2, delay=60)
    [seventh] = DeadLetter.objects.filter(run=run)
    for section, query, expected in [
        ("workitem", {"queue": "mail"}, [mail]),
        ("workitem", {"name": "sample.Double", "state": "ready"}, [mail]),
        ("workitem", {"state": "scheduled"}, [later]),
        ("workitem", {"q": f"#{later.pk}"}, [later]),
        ("workitem", {"q": "no stock"}, [business]),
        ("workitem", {"job": run.jobs["check"].pk, "state": "dead"}, [seventh]),
        ("deadletter", {"run": run.pk}, [seventh]),
        ("deadletter", {"q": f"#{later.pk}"}, []),
        ("deadletter", {"error_code": "stock"}, [business]),
        ("deadletter", {"error_category": "validation"}, [value, seventh]),
        ("deadletter", {"group": value.failure.fingerprint}, [value]),
        ("workflowrun", {"name": "sample.Pipeline", "state": "succeeded"}, [run]),
        ("workflowrun", {"name": "sample.Pipeline", "state": "failed"}, []),
    ]:
        assert sorted(found(admin_client, section, **query)) == sorted(e.pk for e in expected)


def test_replaying_all_that_matches_goes_past_the_page_and_the_bound(admin_client, short_pages):
    dead_letters(Raise, *["business"] * 7, "value")
    admin_client.post(
        url("deadletter_replay") + "?error_code=stock", {"all": "", "confirmed": "yes"}
    )
    assert WorkItem.objects.filter(state="ready").count() == 7
    assert [letter.input for letter in DeadLetter.objects.all()] == ["value"]


def test_replaying_an_empty_selection_replays_nothing(admin_client):
    dead_letters(Raise, "value")
    assert "Nothing was replayed" in text_of(
        admin_client.post(url("deadletter_replay"), follow=True)
    )
    assert DeadLetter.objects.count() == 1


def test_replaying_a_group_leaves_the_same_jobs_other_errors(admin_client):
    first, _, other = dead_letters(Raise, "value", "value", "bug")
    admin_client.post(url("errorgroup_replay", first.failure.fingerprint))
    assert list(DeadLetter.objects.all()) == [other]


def test_discarding_all_spares_what_died_after_the_question(admin_client):
    dead_letters(Raise, "value", "bug")
    question = admin_client.post(url("deadletter_discard"), {"all": ""})
    assert "Discard 2 dead letters?" in text_of(question)
    newcomer = Raise.enqueue("value")
    drain()
    admin_client.post(
        url("deadletter_discard"), {"all": "", "confirmed": question.context["token"]}
    )
    assert [letter.pk for letter in DeadLetter.objects.all()] == [newcomer.pk]

"""A run keeps its graph, and the check says where the code has left that behind."""

from contextlib import closing

import pytest

from fractor_django import job, worker
from fractor_django.models import DeadLetter
from fractor_django.testing import drain
from tests.integration.deploys.test_check import listed, nothing
from tests.integration.deploys.versions import New, flow, giving
from tests.stepping import Stepper


def version(**options):
    return flow(a=giving(New, "list"), b=giving(New, "list"), c=nothing(**options))


@pytest.mark.parametrize(
    ("before", "after", "words"),
    [
        ({"needs": "a"}, {"needs": ["a", "b"]}, "needs"),
        ({"needs": ["a", "b"], "each": "a"}, {"needs": ["a", "b"], "each": "b"}, "each"),
        ({}, {"when": lambda ctx: False}, "when"),
        ({"each": "a"}, {"each": "a", "parallel": False}, "parallel"),
    ],
)
def test_the_check_names_what_a_run_will_not_follow(deploy, before, after, words):
    deploy(old := version(**before))
    old().enqueue()
    deploy(version(**after))
    [line] = listed()
    assert "1 unfinished run(s) of shop.Flow.c will go by their old graph" in line
    assert f"{words}=" in line


def test_a_rename_or_another_order_of_needs_is_no_change(deploy):
    deploy(old := version(needs=["a", "b"], each="a"))
    old().enqueue()
    a, b = giving(New, "list", was="a"), giving(New, "list")
    deploy(flow(x=a, b=b, y=nothing(needs=["b", "x"], each="x", was="c")))
    assert listed() == []


def test_a_job_that_has_become_a_map_is_not_called(deploy):
    calls = []
    deploy(old := flow(a=nothing()))
    old().enqueue()
    deploy(flow(a=job(lambda self, ctx: calls.append(1), each=lambda ctx: [1, 2])))
    [line] = listed()
    drain()
    assert "could not run" in line and "has gained each=" in line
    assert not calls and "has gained each=" in str(DeadLetter.objects.get().failure)


def test_a_job_can_ask_whether_its_run_has_a_new_need(deploy):
    deploy(old := flow(a=nothing()))
    run = old().enqueue()
    deploy(flow(new=nothing(), a=job(lambda self, ctx: "new" in ctx.output, needs="new")))
    drain()
    assert run.output["a"] is False


def test_a_lone_dict_parameter_does_not_get_the_mapping_of_former_arguments(deploy):
    @worker
    def tag(labels: dict, loud: bool) -> dict: ...

    def elements(ctx):
        return [{"labels": {"a": 1}, "loud": True}]

    deploy(old := flow(a=job(tag, each=elements)))
    run = old().enqueue()
    with closing(Stepper()) as stepper:
        stepper.execute(stepper.claim())

    @worker
    def tag(labels: dict) -> dict:
        return labels

    deploy(flow(a=job(tag, each=elements)))
    assert "would get the mapping of them all" in "".join(listed())
    drain()
    letter = DeadLetter.objects.get()
    assert "took several arguments when this run started" in letter.error_message
    deploy(flow(a=job(tag, each=elements, input=lambda ctx: ctx.each_value["labels"])))
    letter.replay()
    drain()
    assert list(run.output["a"]) == [{"a": 1}]

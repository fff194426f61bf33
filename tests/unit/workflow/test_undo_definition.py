"""How undos are declared, inherited and checked."""

import pytest

from fractor_django import DefinitionError, Retry, Workflow, job
from fractor_django.workflow.definition import define


def takes_text(self, ctx, result: str): ...


def takes_nothing(self, ctx): ...


def yields(self, ctx, result):
    yield


async def awaits(self, ctx, result): ...


def fine(self, ctx, result): ...


def shop(atomic=False):
    class Shop(Workflow):
        @job(atomic=atomic, retry=Retry(attempts=7), timeout=3)
        def charge(self, ctx) -> int:
            return 5

    return Shop


def extended(base, **members):
    return type(Workflow)("Extended", (base,), members)


@pytest.mark.parametrize(
    ("undos", "message"),
    [
        ({"refund": takes_text}, "takes str, but the result of 'charge' is int"),
        ({"refund": takes_nothing}, r"takes \(self, ctx, result\)"),
        ({"refund": yields}, "cannot yield"),
        ({"refund": awaits}, "atomic cannot be used with `async def`"),
        ({"refund": fine, "repay": fine}, "two undos"),
        ({"run": fine}, "'run' is reserved"),
    ],
)
def test_a_wrong_undo_is_a_definition_error(undos, message):
    base = shop(atomic=True)
    with pytest.raises(DefinitionError, match=message):
        define(extended(base, **{name: base.charge.undo(f) for name, f in undos.items()}))


def test_an_undo_that_another_of_its_name_has_replaced_is_not_lost_silently():
    class Shop(Workflow):
        first, second = job(takes_nothing), job(takes_nothing)
        undo = first.undo(fine)
        undo = second.undo(fine)

    with pytest.raises(DefinitionError, match="undo of job 'first', is no attribute"):
        define(Shop)


def test_an_unknown_option_is_refused():
    with pytest.raises(DefinitionError, match="no option 'needs'"):
        shop().charge.undo(needs="other")


def test_an_undo_has_its_jobs_options_unless_it_sets_its_own():
    base = shop(atomic=True)
    spec = define(extended(base, refund=base.charge.undo(timeout=9)(fine))).undos["charge"]
    assert (spec.retry.attempts, spec.atomic, spec.timeout) == (7, True, 9)


def test_a_subclass_adds_overrides_or_removes_an_undo_and_its_base_keeps_its_own():
    base = shop()
    with_undo = extended(base, refund=base.charge.undo(fine))
    assert define(with_undo).undos["charge"].method is fine and not define(base).undos
    assert define(extended(with_undo, refund=awaits)).undos["charge"].method is awaits
    assert not define(extended(with_undo, refund=None)).undos

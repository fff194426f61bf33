"""Removes one of the product's guards, so that a test can see an audit notice.

The setting `WITHOUT_GUARD` names the guard that a supervisor and its children are to lack.
"""

import inspect
from pkgutil import resolve_name
from types import CodeType
from typing import NamedTuple


class Guard(NamedTuple):
    """Some text of a function or of a constant's SQL, and what is left of it without the guard."""

    #: A module of `fractor_django`, a colon, and a name in that module.
    place: str
    text: str
    without: str
    #: Whether it acts in the process that enqueues, which is the test's own.
    in_caller: bool = False


GUARDS = {
    "claim": Guard(
        "store.items.attempts:commit_result",
        "WHERE {OWN_ROW} AND NOT committed",
        "WHERE id = ? AND ? > 0",
    ),
    "rescue": Guard(
        "engine.supervisor.rescue:rescue", "claims := supervisors.orphans(database())", "False"
    ),
    "needs": Guard("workflow.advance:_needs_met", "for need in node.needs:", "for need in ():"),
    "oldest first": Guard(
        "store.limits.order:_FIRST_IN_ORDER", "ORDER BY order_key, id", "ORDER BY id DESC"
    ),
    "concurrency": Guard("store.limits.usage:Usage.room", "if terms.concurrency:", "if False:"),
    "rate": Guard("store.limits.usage:Usage.room", "if terms.starts:", "if False:"),
    "batch's rollback": Guard(
        "engine.executor.batch_invoker:BatchInvoker._together",
        "transaction.set_rollback(True, alias)",
        "pass",
    ),
    "taken once": Guard("store.steps.events:take", "state = 'taken', ", ""),
    "last input": Guard(
        "store.items.enqueue:enqueue_unique",
        "_replace(db, twin, item, max_delay)",
        "pass",
        in_caller=True,
    ),
    "twins apart": Guard("store.states.holding:held_keys", "if item.unique_key:", "if False:"),
    "slot moves on": Guard(
        "engine.schedules.scheduler:Scheduler._fire", "= decision.next_at,", "= row.next_at,"
    ),
    "dependants first": Guard("workflow.unwind:unwind", "held.update(node.needs)", "pass"),
    "room for runs": Guard(
        "store.items.run_limits:grant", "if holders[usage.key] + count >=", "if 0 >="
    ),
    "turns": Guard("store.items.claim:_first_of", "LIMIT 1) = 1", "LIMIT 1) = 2"),
}


def remove(name, patch=setattr):
    """Remove a guard from this process. A test gives `monkeypatch.setattr`, to have it back."""
    guard = GUARDS[name]
    module, _, attribute = f"fractor_django.{guard.place}".partition(":")
    found = resolve_name(f"{module}:{attribute}")
    if isinstance(found, str):
        patch(resolve_name(module), attribute, _without(guard, found))
    else:
        # Other modules have imported the function itself, so it is its code that is replaced.
        function = inspect.unwrap(found)
        patch(function, "__code__", _compiled_without(guard, function))


def _without(guard, text):
    assert text.count(guard.text) == 1, f"{guard.place} must have {guard.text!r} exactly once"
    return text.replace(guard.text, guard.without)


def _compiled_without(guard, function):
    lines, first = inspect.getsourcelines(function)
    source = _without(guard, "".join(lines))
    # A method is indented, and the padding keeps the line numbers of tracebacks true.
    header = "if True:" if source[0].isspace() else ""
    module = compile(header + "\n" * (first - 1) + source, function.__code__.co_filename, "exec")
    codes = [each for each in module.co_consts if isinstance(each, CodeType)]
    return next(code for code in codes if code.co_name == function.__name__)

"""The call of an undo, with the result that it undoes."""

from collections.abc import Callable
from typing import Any

from fractor_django.store.items import attempts
from fractor_django.store.reads.item_yields import ItemYields
from fractor_django.store.reads.views import RunView, StoredRun
from fractor_django.workflow.undo import UndoSpec

from .context import JobContext


def undo_function(ctx: JobContext) -> Callable[[JobContext], Any]:
    spec = ctx.spec
    assert isinstance(spec, UndoSpec) and spec.method
    method, workflow, result = spec.method, ctx.arguments, _result(ctx, spec)
    return lambda ctx: method(workflow, ctx, result)


def _result(ctx: JobContext, spec: UndoSpec) -> Any:
    text = ctx.reads.of_item(attempts.read_column, ctx.claim.id, "result_json")
    if not (ctx.node.child or ctx.node.yields):
        return spec.decode_result(text)
    view = RunView(StoredRun.load(ctx.run_id or 0, ctx.reads))
    if ctx.node.child:
        return view.child_output(text)
    return ItemYields(int(text), lambda line: view.read(lambda: spec.decode_result(line)))

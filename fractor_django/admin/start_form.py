"""The form that starts a run, built from its workflow's typed arguments."""

from typing import Any

from fractor_django.workflow.arguments import arguments_of

from .typed_form import TypedForm


class StartForm(TypedForm):
    """The form that starts a run. Once valid, it has an `instance` of the workflow."""

    def __init__(self, workflow: type, data: Any = None) -> None:
        super().__init__(workflow.__name__, arguments_of(workflow), workflow, data)

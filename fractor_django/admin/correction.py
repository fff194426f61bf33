"""The form that corrects a dead letter's input."""

from typing import Any

from django import forms
from django.utils.translation import gettext_lazy as _

from fractor_django import DefinitionError, PayloadError
from fractor_django.api.operating import correctable_spec
from fractor_django.api.reading import in_own_schema, run_view
from fractor_django.core.loggers import logger
from fractor_django.core.serialization.mismatch import type_name
from fractor_django.insights.masking import LONGEST, secrets_of_items
from fractor_django.workflow.job_spec import JobSpec

from .editable import Editable
from .typed_input import checked_json, typed


class CorrectionForm(forms.Form):
    """The editor of one input. `cleaned_data["input"]` is typed, and has its secrets restored."""

    input = forms.CharField(label=_("Input"), widget=forms.Textarea({"spellcheck": "false"}))
    revision = forms.IntegerField(widget=forms.HiddenInput)

    def __init__(self, letter: Any, spec: JobSpec, text: str, data: Any) -> None:
        # An `input=` lambda may have taken a secret of the run out from under its key.
        self.letter, self.spec = letter, spec
        self.editable = Editable(text, secrets_of_items([letter.pk])[letter.pk])
        self.type_name = type_name(spec.stored_type)
        super().__init__(data, initial={"input": self.editable.text, "revision": letter.revision})
        self.fields["input"].widget.attrs["rows"] = min(24, self.editable.text.count("\n") + 2)

    @classmethod
    def of(cls, letter: Any, data: Any = None) -> "CorrectionForm | None":
        """The form for a dead letter, or `None` if it has no input that can be corrected here."""
        try:
            spec = correctable_spec(letter)
        except (DefinitionError, PayloadError):
            return None
        text = letter.input_json or _computed_input(letter, spec)
        return cls(letter, spec, text, data) if len(text) <= LONGEST else None

    def is_edited(self) -> bool:
        """Whether the posted input is not the stored one."""
        return self.editable.differs_from(self.data.get("input", ""))

    def clean_input(self) -> Any:
        try:
            text = self.editable.restore(checked_json(self.cleaned_data["input"]))
        except (ValueError, RecursionError) as error:
            raise forms.ValidationError(str(error)) from None
        read = in_own_schema(self.letter)
        return read(typed, self.spec.input_codec, text, self.editable.secrets)

    def clean_revision(self) -> int:
        # Masked secrets are restored by number, which is valid only for the input that was shown.
        if self.cleaned_data["revision"] != self.letter.revision:
            raise forms.ValidationError(_("Someone has corrected it meanwhile. Open it again."))
        return int(self.letter.revision)


def _computed_input(letter: Any, spec: JobSpec) -> str:
    """Compute the input of a job outside a map, which stores none. That may be what failed."""
    try:
        return spec.input_codec.encode(letter.input)
    except Exception:
        logger.debug("Could not work out the input of %s.", letter, exc_info=True)
        return _upstream_output(letter, spec) or "null"


def _upstream_output(letter: Any, spec: JobSpec) -> str | None:
    """The upstream job's stored output that is this job's input. It may not fit its type now."""
    view = run_view(letter.run)
    needs = [view.graph.by_name[name] for name in view.graph.by_name[letter.job.name].needs]
    if spec.input or len(needs) != 1 or needs[0].each or needs[0].yields or needs[0].child:
        return None
    return view.output_text(needs[0].name) if needs[0].name in view.output else None

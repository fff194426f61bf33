"""The Cancel action, which work items and runs share."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.utils.translation import gettext as _

from .section import Section


class CancellingSection(Section):
    """A section whose `cancel` route asks, cancels, and answers. A subclass gives the words."""

    def cancel(self, request: HttpRequest, pk: int) -> HttpResponse:
        work, back = self._find(pk)
        if not work.finished:
            if "confirmed" not in request.POST:
                (said, verb), title = self._cancel_question(work), _("Cancel %s?") % work
                return self.confirmation(request, title, said, back, verb=verb, can_kill=True)
            if work.cancel(kill := "kill" in request.POST):
                return self.done(request, (pk, work), self._cancel_answer(work, kill), back)
        return self.refused(request, _("%s has ended already.") % work, back)

    def _find(self, pk: int) -> tuple[Any, str]:
        """The item or the run, and its page."""
        raise NotImplementedError

    def _cancel_question(self, work: Any) -> tuple[list[str], str]:
        """What a cancel would do, and the label of the button that does it."""
        raise NotImplementedError

    def _cancel_answer(self, work: Any, kill: bool) -> str:
        raise NotImplementedError

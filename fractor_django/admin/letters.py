"""The dashboard's Dead letters section: listing, replaying, correcting and discarding."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from django import forms
from django.core.exceptions import BadRequest
from django.db.models import Count, Q
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from fractor_django.api.operating import PAGE, correct
from fractor_django.insights import wording
from fractor_django.models import DeadLetter
from fractor_django.models.fields import LARGEST_ID
from fractor_django.store.backends.connect import database
from fractor_django.store.items import run_limits
from fractor_django.workflow.states import UNDO_KINDS

from .consequences import OF_CANCELLED_RUNS
from .correction import CorrectionForm
from .filters import LetterFilter
from .items import item_page, list_page, show_item
from .section import REPLAY, Route, Section, Subject, as_shown, died_since, valid

_MOST_STALLS = 500


class _Chosen(NamedTuple):
    """The letters that an action is for, newest first, and their name in its question."""

    batches: list[Any]
    subject: Subject

    def count(self, only: Q | None = None) -> int:
        return sum(each.aggregate(found=Count("id", filter=only))["found"] for each in self.batches)


class LetterSection(Section):
    """The Dead letters tab, which acts on the ticked letters or on every match of its filter."""

    routes = [
        Route("replay/", "replay", REPLAY),
        Route("discard/", "discard", REPLAY),
        Route("<int:pk>/", "change"),
        Route("<int:pk>/correct/", "correct", REPLAY),
    ]

    def changelist(self, request: HttpRequest) -> HttpResponse:
        return list_page(self, request, "letters", _("Dead letters"), LetterFilter(request.GET))

    def change(self, request: HttpRequest, pk: int) -> HttpResponse:
        return show_item(self, request, pk)

    def replay(self, request: HttpRequest) -> HttpResponse:
        now, chosen = database().now(), _chosen(request)
        asks = "all" in request.POST and "confirmed" not in request.POST
        if asks and (count := chosen.count()):
            said = [_("Each runs again, with all its effects.")]
            if refused := chosen.count(OF_CANCELLED_RUNS):
                said.append(_("In cancelled runs, and so to stay dead: %d.") % refused)
            title = ngettext("Replay %s dead letter?", "Replay %s dead letters?", count)
            return self._ask(request, title % wording.count(count), chosen, said, _("Replay"), now)
        if_none = _("Nothing was replayed: none of the chosen is a dead letter now.")
        return self.replay_letters(request, chosen.batches, chosen.subject, if_none)

    def discard(self, request: HttpRequest) -> HttpResponse:
        now, chosen = database().now(), _chosen(request)
        if "confirmed" in request.POST:
            if count := sum(as_shown(request, letters).discard() for letters in chosen.batches):
                what = ngettext("Discarded %d dead letter.", "Discarded %d dead letters.", count)
                return self.done(request, chosen.subject, what % count)
        elif count := chosen.count():
            title = ngettext("Discard %s dead letter?", "Discard %s dead letters?", count)
            said = [
                _("A discarded letter cannot be replayed."),
                *_of_child_runs(chosen),
                _("A run that it failed stays failed, unless that run's parent is replayed."),
                *_released_by_discard(chosen),
            ]
            return self._ask(request, title % wording.count(count), chosen, said, _("Discard"), now)
        why = _("Nothing was discarded: none of the chosen is a dead letter now.")
        return self.refused(request, died_since(chosen.batches) or why)

    def correct(self, request: HttpRequest, pk: int) -> HttpResponse:
        letter: Any = get_object_or_404(DeadLetter.any_state, pk=pk)
        back, gone = self.url("deadletter_change", pk), _("%s is no longer dead.") % letter
        form = CorrectionForm.of(letter, request.POST)
        if form is None:
            return self.refused(request, _("%s has no input to correct here.") % letter, back)
        if "if_edited" in request.POST and not form.is_edited():
            letters = DeadLetter.objects.filter(pk=pk, revision=letter.revision)
            return self.replay_letters(request, [letters], (pk, letter), gone, back)
        if not form.is_valid():
            return item_page(self, request, letter, form)
        replayed = correct(letter, form.cleaned_data["input"])
        if not replayed.count:
            return self.refused(request, replayed.why_not() or gone, back)
        return self.done(request, (pk, letter), _("Corrected and replayed %s.") % letter, back)

    def _ask(
        self, request: HttpRequest, title: str, of: _Chosen, said: list[str], verb: str, now: float
    ) -> HttpResponse:
        said = [f"{of.subject[1]}.", *said, _("What dies from now on is left alone.")]
        return self.confirmation(request, title, said, verb=verb, token=repr(now))


def _of_child_runs(chosen: _Chosen) -> Iterator[str]:
    if chosen.count(Q(child_run__isnull=False) & ~Q(kind__in=UNDO_KINDS)):
        yield _("The letters of a failed child run go with its parent's, but its dead undos stay.")
    if chosen.count(Q(child_run__isnull=False, kind__in=UNDO_KINDS)):
        yield _("A child run's dead undos go with the letter that stands for them.")


def _released_by_discard(chosen: _Chosen) -> Iterator[str]:
    """What goes on once these letters are discarded."""
    if count := chosen.count(Q(kind__in=UNDO_KINDS)):
        yield _("Undos among them: %d. Their jobs then count as undone.") % count
        yield _("The undos behind them go on. Discard only what you have taken back by hand.")
    of_runs = [stall.item_id for stall in run_limits.stalls(database(), _MOST_STALLS)]
    if chosen.count(Q(order_key__isnull=False) | Q(id__in=of_runs)):
        yield _("The work that waits behind their ordered keys then goes on without them.")


def _chosen(request: HttpRequest) -> _Chosen:
    """The ticked letters, or with `all` every match of the filter, however many there are."""
    if "all" not in request.POST:
        field = forms.IntegerField(min_value=0, max_value=LARGEST_ID)
        ids = [valid(field, text) for text in request.POST.getlist("id")]
        name = ngettext("Dead letter %s", "Dead letters %s", len(ids))
        subject = ids[0] if len(ids) == 1 else None, name % ", ".join(f"#{pk}" for pk in ids)
        return _Chosen([DeadLetter.objects.filter(id__in=ids)], subject)
    form = LetterFilter(request.GET)
    if not form.is_valid():
        raise BadRequest(form.errors.as_text())
    terms = ", ".join(f"{field.label} “{field.value()}”" for field in form.active_fields())
    subject = None, _("Dead letters that match %s") % terms if terms else _("All dead letters")
    selection = form.selection()
    letters = DeadLetter.objects.all() & selection.indexed.filter(selection.rest)
    if selection.search is None:
        return _Chosen([letters], subject)
    ids = selection.search.among(list(letters.order_by("-id").values_list("id", flat=True))).ids
    pages = (ids[at : at + PAGE] for at in range(0, len(ids), PAGE))
    return _Chosen([DeadLetter.objects.filter(id__in=page) for page in pages], subject)

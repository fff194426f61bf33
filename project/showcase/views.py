"""Uploads a CSV file of customers, follows its import, and corrects its rows."""

import uuid
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.contrib.admin import site
from django.contrib.admin.models import CHANGE, LogEntry
from django.contrib.admin.views.decorators import staff_member_required
from django.contrib.auth.decorators import permission_required
from django.core.exceptions import PermissionDenied
from django.core.files.storage import FileSystemStorage
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from fractor_django.admin.once import acts_once
from fractor_django.admin.run_rows import add_waits
from fractor_django.admin.section import REPLAY, START, VIEW
from fractor_django.api import operating
from project.customers.forms import RowForm
from project.customers.records import Row
from project.customers.report import ROW_STAGES, summarise
from project.customers.workflows import ImportCustomers

from . import imports
from .forms import UploadForm

PAGE = 20
GONE = "That row is no longer set aside."
LISTS = {
    "set-aside": ("Set aside", imports.set_aside),
    "superseded": ("Superseded", imports.superseded),
    "discarded": ("Discarded", imports.discarded),
}


@staff_member_required
@permission_required(VIEW, raise_exception=True)
@acts_once
def upload(request: HttpRequest) -> HttpResponse:
    """List the imports. A POST stores a file, and starts a run that imports it."""
    form = UploadForm()
    if request.method == "POST":
        if not request.user.has_perm(START):
            raise PermissionDenied
        form = UploadForm(request.POST, request.FILES)
    if form.is_valid():
        options = dict(form.cleaned_data)
        file = options.pop("file")
        storage = FileSystemStorage(settings.DATA_DIR / "uploads" / uuid.uuid4().hex)
        path = storage.path(storage.save(file.name, file))
        return redirect("import", ImportCustomers(paths=[path], **options).enqueue().pk)
    page = Paginator(imports.imports(), PAGE).get_page(request.GET.get("page"))
    runs = [(run, imports.file_names(run)) for run in page]
    return _render(request, "upload", "Import customers", form=form, page=page, runs=runs)


@staff_member_required
@permission_required(VIEW, raise_exception=True)
def progress(request: HttpRequest, pk: int) -> HttpResponse:
    """How far each stage has come, and what became of the rows that were not loaded."""
    run = get_object_or_404(imports.imports(), pk=pk)
    add_waits([run])
    names, report = imports.file_names(run), summarise(run)
    counts = {
        "set-aside": imports.set_aside(run).count(),
        "superseded": report.superseded,
        "discarded": report.discarded,
    }
    with_rows = [key for key, count in counts.items() if count] or ["set-aside"]
    shown = request.GET["show"] if request.GET.get("show") in with_rows else with_rows[0]
    heading, rows_of = LISTS[shown]
    page = Paginator(rows_of(run), PAGE).get_page(request.GET.get("page"))
    return _render(
        request,
        "progress",
        f"Import of {', '.join(names)}",
        run=run,
        report=report,
        failures=imports.other_failures(run),
        stages=[(job, job.ended - job.cancelled) for job in run.jobs if job.name != "report"],
        cancelled=sum(job.cancelled for job in run.jobs if job.name in ROW_STAGES),
        tiles=[(key, LISTS[key][0], count) for key, count in counts.items()],
        shown=shown,
        heading=heading,
        page=page,
        entries=[imports.entry(row, names) for row in page],
    )


@staff_member_required
@permission_required([VIEW, REPLAY], raise_exception=True)
@acts_once
def correct(request: HttpRequest, pk: int, letter_id: int) -> HttpResponse:
    """Correct or discard a row that was set aside, and go back to its import."""
    run = get_object_or_404(imports.imports(), pk=pk)
    back = redirect("import", pk)
    back["Location"] += f"?{request.GET.urlencode()}" if request.GET else ""
    letter = imports.set_aside(run).filter(pk=letter_id).first()
    if letter is None:
        messages.warning(request, GONE)
        return back
    row = letter.input
    if not isinstance(row, Row):
        return redirect("admin:fractor_django_deadletter_change", letter_id)
    form = RowForm(row, run.arguments.as_of, run.arguments.date_order, request.POST or None)
    if "discard" in request.POST:
        _tell(request, letter, letter.discard(), f"Discarded {row.place}.")
    elif form.is_valid():
        replayed = operating.correct(letter, form.corrected)
        _tell(request, letter, replayed.count, f"Corrected {row.place}.", replayed.why_not())
    else:
        facts = {"form": form, "entry": imports.entry(letter, []), "back": back["Location"]}
        return _render(request, "correct", f"Correct {row.place}", **facts)
    return back


def _tell(request: HttpRequest, letter: Any, count: int, what: str, why_not: str = "") -> None:
    """Tell the user what an action on a letter did, and write it to the admin's log."""
    if count:
        LogEntry.objects.log_actions(request.user.pk, [letter], CHANGE, what)  # type: ignore[arg-type]
        messages.success(request, what)
    else:
        messages.warning(request, why_not or GONE)


def _render(request: HttpRequest, template: str, title: str, **facts: Any) -> HttpResponse:
    context = site.each_context(request) | {
        "title": title,
        "is_nav_sidebar_enabled": False,
        "refreshing": "X-Fractor-Refresh" in request.headers,
    }
    return render(request, f"showcase/{template}.html", context | facts)

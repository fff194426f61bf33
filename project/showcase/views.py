"""Uploads a CSV file of customers, and follows its import."""

import uuid
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from django import forms
from django.conf import settings
from django.contrib.admin import site
from django.contrib.admin.views.decorators import staff_member_required
from django.contrib.auth.decorators import permission_required
from django.core.files.storage import FileSystemStorage
from django.core.validators import FileExtensionValidator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from fractor_django.admin.run_jobs import job_rows
from fractor_django.admin.section import START, VIEW
from fractor_django.models import DeadLetter, WorkflowRun
from fractor_django.registry import registry
from project.customers.workflows import ImportCustomers

LARGEST_MB = 200
SHOWN = 10


class UploadForm(forms.Form):
    """One CSV file."""

    file = forms.FileField(
        label="CSV file",
        max_length=100,
        validators=[FileExtensionValidator(["csv"])],
        widget=forms.FileInput({"accept": ".csv"}),
    )

    def clean_file(self) -> Any:
        if self.cleaned_data["file"].size > LARGEST_MB * 2**20:
            raise forms.ValidationError(f"The file is larger than {LARGEST_MB} MB.")
        if len(self.cleaned_data["file"].name.encode()) > 255:
            raise forms.ValidationError("The file's name is too long to store. Shorten it.")
        return self.cleaned_data["file"]


@staff_member_required
@permission_required([VIEW, START], raise_exception=True)
def upload(request: HttpRequest) -> HttpResponse:
    """Store the file, and start a run that imports it."""
    form = UploadForm(request.POST, request.FILES) if request.method == "POST" else UploadForm()
    if form.is_valid():
        file = form.cleaned_data["file"]
        storage = FileSystemStorage(settings.DATA_DIR / "uploads" / uuid.uuid4().hex)
        path = storage.path(storage.save(file.name, file))
        return redirect("import", ImportCustomers(paths=[path]).enqueue().pk)
    imports = [(run, _files(run)) for run in _imports().order_by("-id")[:SHOWN]]
    return _page(request, "upload", "Import customers", form=form, imports=imports)


@staff_member_required
@permission_required(VIEW, raise_exception=True)
def progress(request: HttpRequest, pk: int) -> HttpResponse:
    """How far each stage has come, and which rows were rejected."""
    run = get_object_or_404(_imports(), pk=pk)
    letters = DeadLetter.objects.filter(job__in=run.jobs).select_related("last_failure")
    return _page(
        request,
        "progress",
        f"Import of {_files(run)}",
        run=run,
        stages=[row for row in job_rows(run, datetime.now(UTC)) if row.node.each],
        loaded=run.jobs["load"].succeeded,
        rejected=sum(job.dead for job in run.jobs),
        letters=letters.order_by("job_id", "position")[:SHOWN],
    )


def _imports() -> Any:
    return WorkflowRun.objects.filter(name=registry.name_of(ImportCustomers))


def _files(run: WorkflowRun) -> str:
    return ", ".join(Path(path).name for path in run.arguments.paths)


def _page(request: HttpRequest, template: str, title: str, **facts: Any) -> HttpResponse:
    context = site.each_context(request) | {"title": title, "is_nav_sidebar_enabled": False}
    return render(request, f"showcase/{template}.html", context | facts)

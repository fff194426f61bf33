"""The dashboard. It joins the default admin site; `register(site)` adds it to another."""

from django.contrib import admin

from fractor_django import models

from .errors import ErrorSection
from .items import ItemSection
from .letters import LetterSection
from .overview import OverviewSection
from .runs import RunSection
from .workflows import WorkflowSection


def register(site: admin.AdminSite) -> None:
    """Add the dashboard's pages to an admin site."""
    site.register(models.Overview, OverviewSection)
    site.register(models.ErrorGroup, ErrorSection)
    site.register(models.DeadLetter, LetterSection)
    site.register(models.WorkflowDefinition, WorkflowSection)
    site.register(models.WorkflowRun, RunSection)
    site.register(models.WorkItem, ItemSection)


register(admin.site)

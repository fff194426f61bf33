"""The dashboard. It joins the default admin site; `register(site)` adds it to another."""

from django.contrib import admin

from fractor_django import models
from fractor_django.models import sections

from .errors import ErrorSection
from .items import ItemSection
from .letters import LetterSection
from .limits import LimitSection
from .overview import OverviewSection
from .runs import RunSection
from .schedules import ScheduleSection
from .waiting import WaitingSection
from .workflows import WorkflowSection


def register(site: admin.AdminSite) -> None:
    """Add the dashboard's pages to an admin site."""
    site.register(models.Overview, OverviewSection)
    site.register(models.ErrorGroup, ErrorSection)
    site.register(models.DeadLetter, LetterSection)
    site.register(sections.WaitingItem, WaitingSection)
    site.register(models.WorkflowDefinition, WorkflowSection)
    site.register(models.WorkflowRun, RunSection)
    site.register(models.WorkItem, ItemSection)
    site.register(models.Schedule, ScheduleSection)
    site.register(sections.LimitKey, LimitSection)


register(admin.site)

"""Stand-ins that give the dashboard's pages a line in the admin's index, and its permissions."""

from django.utils.translation import gettext_lazy as _

from .failure import Failure
from .item import WorkItem
from .limit import LimitState
from .operations import QueueState
from .run import WorkflowRun


class Overview(QueueState):
    """The dashboard's first page. It holds the permissions of all of them."""

    class Meta:
        proxy = True
        verbose_name = verbose_name_plural = _("overview")
        default_permissions = ()
        permissions = [
            ("view_dashboard", "Can view the dashboard"),
            ("operate_queues", "Can pause, resume and clear queues, and cancel or hasten work"),
            ("replay_work", "Can replay, correct and discard dead letters, and rerun jobs"),
            ("start_runs", "Can start runs of workflows"),
            ("send_events", "Can answer work that waits for an event"),
        ]


class WorkflowDefinition(WorkflowRun):
    """The pages of the registered workflows."""

    class Meta:
        proxy = True
        verbose_name = _("workflow")
        verbose_name_plural = _("workflows")
        default_permissions = ()


class ErrorGroup(Failure):
    """The pages of failures, grouped by fingerprint."""

    class Meta:
        proxy = True
        verbose_name = _("error group")
        verbose_name_plural = _("errors")
        default_permissions = ()


class WaitingItem(WorkItem):
    """The pages of the work items that wait for an event."""

    class Meta:
        proxy = True
        verbose_name = _("waiting work item")
        verbose_name_plural = _("waiting")
        default_permissions = ()


class LimitKey(LimitState):
    """The page of the keys of limits, and of fair keys."""

    class Meta:
        proxy = True
        verbose_name = _("limit")
        verbose_name_plural = _("limits and tenants")
        default_permissions = ()

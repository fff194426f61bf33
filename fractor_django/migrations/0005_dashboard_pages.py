"""Adds the dashboard's pages of waits, schedules and limits: their indexes and a permission."""

from django.db import migrations
from django.db.migrations import AddIndex
from django.db.models import Q

from fractor_django.models.fields import partial_index

from ._online import BuildIndexes

TRIPPED = Q(("open_until__gt", 0))
FAILING = Q(("error__isnull", False), ("retry_at__isnull", False))
PERMISSIONS = [
    ("view_dashboard", "Can view the dashboard"),
    ("operate_queues", "Can pause, resume and clear queues, and cancel or hasten work"),
    ("replay_work", "Can replay, correct and discard dead letters, and rerun jobs"),
    ("start_runs", "Can start runs of workflows"),
    ("send_events", "Can answer work that waits for an event"),
]


def page(name: str, base: str, singular: str, plural: str) -> migrations.CreateModel:
    options = {"verbose_name": singular, "verbose_name_plural": plural, "default_permissions": ()}
    return migrations.CreateModel(name, [], {**options, "proxy": True}, (f"fractor_django.{base}",))


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("fractor_django", "0004_waits_and_indexes")]
    operations = [
        page("LimitKey", "limitstate", "limit", "limits and tenants"),
        page("WaitingItem", "workitem", "waiting work item", "waiting"),
        migrations.AlterModelOptions(
            "overview",
            {
                "default_permissions": (),
                "permissions": PERMISSIONS,
                "verbose_name": "overview",
                "verbose_name_plural": "overview",
            },
        ),
        BuildIndexes(
            [
                AddIndex(
                    "limitstate", partial_index("fractor_limit_tripped", "open_until", TRIPPED)
                ),
                AddIndex("schedule", partial_index("fractor_schedule_failing", "name", FAILING)),
            ]
        ),
    ]

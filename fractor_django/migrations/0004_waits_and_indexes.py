"""Brings the items that wait into the form of 0.2.0, and builds its indexes on the older tables."""

from typing import Any

from django.db import migrations, models
from django.db.migrations import AddConstraint, AddIndex, RemoveConstraint, RemoveIndex
from django.db.models import Q
from django.db.models.expressions import RawSQL
from django.db.models.functions import Coalesce

from fractor_django.models.fields import in_sql, partial_index

from ._online import BuildIndexes

PAGE = 5000
_UNEXPLAINED = "id BETWEEN %s AND %s AND state || '' = 'blocked' AND blocked_for IS NULL"
# What a limit holds is in no line yet. The next claim of it finds the one where it belongs.
RELEASE = f"""UPDATE fractor_item SET state = 'ready', held_by = NULL
              WHERE {_UNEXPLAINED} AND held_by || '' IS NOT NULL"""
EXPLAIN = f"""UPDATE fractor_item
              SET blocked_for = CASE WHEN child_run_id IS NULL THEN 'turn' ELSE 'child_run' END
              WHERE {_UNEXPLAINED}"""


def convert_blocked_items(apps: Any, schema_editor: Any) -> None:
    connection = schema_editor.connection
    items = apps.get_model("fractor_django", "WorkItem").objects.using(connection.alias)
    ids = sorted(items.filter(state="blocked").values_list("id", flat=True))
    with connection.cursor() as cursor:
        for at in range(0, len(ids), PAGE):
            for statement in (RELEASE, EXPLAIN):
                cursor.execute(statement, [ids[at], ids[at : at + PAGE][-1]])


INDEXES = [
    AddIndex(
        "attemptfigure",
        partial_index("fractor_attempt_unmerged", "supervisor_id", Q(("supervisor_id__gt", 0))),
    ),
    AddIndex(
        "failurefigure",
        partial_index("fractor_failure_unmerged", "supervisor_id", Q(("supervisor_id__gt", 0))),
    ),
    AddIndex(
        "limitstate", partial_index("fractor_limit_wake", "wake_at", Q(("wake_at__isnull", False)))
    ),
    AddIndex("limitstate", partial_index("fractor_limit_stalled", "key", "stalled")),
    AddIndex(
        "limitstate", partial_index("fractor_limit_tripped", "open_until", Q(("open_until__gt", 0)))
    ),
    AddIndex(
        "schedule",
        partial_index(
            "fractor_schedule_failing",
            "name",
            Q(("error__isnull", False), ("retry_at__isnull", False)),
        ),
    ),
    RemoveIndex("admission", "fractor_admission_open"),
    AddIndex("admission", partial_index("fractor_admission_open", "key item_id", "NOT ended")),
    RemoveConstraint("workflowrun", "fractor_run_unique"),
    AddIndex(
        "workflowrun",
        partial_index("fractor_run_behind", "id", "behind_twin AND finished_at IS NULL"),
    ),
    AddIndex(
        "workflowrun",
        partial_index(
            "fractor_run_of_item", "parent_item finished_at", Q(("parent_item__isnull", False))
        ),
    ),
    AddIndex("workflowrun", partial_index("fractor_run_debounced", "unique_key id", "debounced")),
    AddIndex("workitem", partial_index("fractor_item_debounced", "unique_key id", "debounced")),
    AddConstraint(
        "workflowrun",
        models.UniqueConstraint(
            models.F("name"),
            models.F("unique_key"),
            Coalesce("behind_twin", models.Value(False)),
            condition=in_sql("finished_at IS NULL AND NOT reopened AND unique_key IS NOT NULL"),
            name="fractor_run_unique",
        ),
    ),
    RemoveIndex("workitem", "fractor_item_ready"),
    RemoveIndex("workitem", "fractor_item_held"),
    AddIndex(
        "workitem",
        partial_index(
            "fractor_item_ready", "queue priority fair_key due_at id", Q(("state", "ready"))
        ),
    ),
    AddIndex(
        "workitem",
        partial_index(
            "fractor_item_ready_keyed",
            "queue priority due_at",
            Q(("state", "ready"), ("fair_key__isnull", False), ("claim__gte", 0)),
        ),
    ),
    AddIndex(
        "workitem",
        partial_index(
            "fractor_item_ordered",
            "order_key id",
            Q(
                ("order_key__isnull", False),
                Q(("state", "succeeded"), _negated=True),
                Q(("state", "cancelled"), _negated=True),
            ),
        ),
    ),
    AddIndex(
        "workitem", partial_index("fractor_item_held", "line id", Q(("held_by__isnull", False)))
    ),
    AddIndex(
        "workitem",
        partial_index(
            "fractor_item_snoozed",
            "snoozed_for snoozed_at",
            Q(("snoozed_for__isnull", False), ("state", "scheduled")),
        ),
    ),
    AddIndex(
        "workitem",
        partial_index(
            "fractor_item_retrying",
            "id",
            Q(("claim__gt", 0), ("snoozed_for__isnull", True), ("state", "scheduled")),
        ),
    ),
    AddIndex(
        "workitem",
        partial_index(
            "fractor_item_blocked",
            "job blocked_for",
            Q(
                RawSQL(
                    "state = 'blocked' AND blocked_for NOT IN ('turn', 'limit', 'child_run')",
                    [],
                    models.BooleanField(),
                )
            ),
        ),
    ),
    AddIndex(
        "workitem",
        partial_index("fractor_item_batches", "queue state", Q(("batch_size__isnull", False))),
    ),
]


class Migration(migrations.Migration):
    # Each page and each index commits on its own, and an interrupted run can be repeated.
    atomic = False
    dependencies = [("fractor_django", "0003_tables_and_columns")]
    operations = [
        migrations.RunPython(
            convert_blocked_items, migrations.RunPython.noop, hints={"model_name": "workitem"}
        ),
        BuildIndexes(INDEXES),
    ]

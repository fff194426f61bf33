"""The tables and columns of 0.2.0. A process of 0.1.0 can still enqueue, as it need set none."""

from typing import Any

from django.db import migrations, models
from django.db.migrations import AddField, AlterField, RemoveField, RemoveIndex
from django.db.models import Q

from fractor_django.models.fields import InstantField, KeyField, link, partial_index

from ._online import Briefly


def table(model: str, name: str, fields: list[Any], **options: Any) -> migrations.CreateModel:
    shared = {"abstract": False, "default_permissions": (), "base_manager_name": "objects"}
    return migrations.CreateModel(model, fields, {"db_table": name, **shared, **options})


def own_id() -> Any:
    return models.BigAutoField(
        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
    )


def named(names: str) -> list[tuple[str, str]]:
    return [(name, name) for name in names.split()]


TABLES = [
    table(
        "Arrival",
        "fractor_arrival",
        [
            ("id", own_id()),
            ("key", KeyField()),
            ("queue", KeyField()),
            ("line", models.BigIntegerField()),
            ("priority", models.SmallIntegerField()),
            ("terms_json", models.TextField(null=True)),
            ("per_place", models.IntegerField()),
            ("created_at", models.FloatField(null=True)),
        ],
        indexes=[models.Index(fields=["line"], name="fractor_arrival_line")],
    ),
    table(
        "AttemptTotal",
        "fractor_attempt_total",
        [
            ("id", own_id()),
            ("name", KeyField()),
            ("queue", KeyField()),
            ("failed", models.BigIntegerField()),
            ("bucket", models.SmallIntegerField()),
            ("succeeded", models.BigIntegerField()),
        ],
        constraints=[
            models.UniqueConstraint(
                fields=("name", "queue", "bucket"), name="fractor_attempt_total_key"
            )
        ],
    ),
    table(
        "Event",
        "fractor_event",
        [
            ("id", own_id()),
            ("name", KeyField()),
            ("key", KeyField(null=True)),
            ("state", KeyField(choices=named("pending taken refused"), db_default="pending")),
            ("created_at", InstantField()),
            ("check_at", InstantField(null=True)),
            ("refusal", models.TextField(null=True)),
            ("value_json", models.TextField()),
            ("item", link("fractor_django.workitem", null=True)),
            ("run", link("fractor_django.workflowrun", null=True)),
            ("taker", link("fractor_django.workitem", null=True)),
        ],
        indexes=[
            partial_index(
                "fractor_event_of_item", "item state name id", Q(("item__isnull", False))
            ),
            partial_index("fractor_event_of_run", "run state name id", Q(("run__isnull", False))),
            partial_index("fractor_event_unchecked", "check_at", Q(("check_at__isnull", False))),
        ],
        constraints=[
            models.UniqueConstraint(
                condition=Q(("item__isnull", False), ("key__isnull", False)),
                fields=("item", "key"),
                name="fractor_event_item_key",
            ),
            models.UniqueConstraint(
                condition=Q(("key__isnull", False), ("run__isnull", False)),
                fields=("run", "key"),
                name="fractor_event_run_key",
            ),
        ],
    ),
    table(
        "FailureTotal",
        "fractor_failure_total",
        [
            ("id", own_id()),
            ("name", KeyField()),
            ("queue", KeyField()),
            ("failed", models.BigIntegerField()),
            ("error_category", KeyField()),
            ("error_severity", KeyField()),
        ],
        constraints=[
            models.UniqueConstraint(
                fields=("name", "queue", "error_category", "error_severity"),
                name="fractor_failure_total_key",
            )
        ],
    ),
    table(
        "Line",
        "fractor_line",
        [
            ("id", own_id()),
            ("key", KeyField()),
            ("line", models.BigIntegerField()),
            ("queue", KeyField()),
            ("priority", models.SmallIntegerField()),
            ("terms_json", models.TextField()),
            ("per_place", models.IntegerField()),
            ("turn", models.FloatField()),
            ("woken_json", models.TextField(null=True)),
        ],
        indexes=[models.Index(fields=["key", "priority", "turn"], name="fractor_line_turn")],
        constraints=[models.UniqueConstraint(fields=("line", "key"), name="fractor_line_once")],
    ),
    table(
        "LogLine",
        "fractor_log",
        [
            ("id", own_id()),
            ("number", models.BigIntegerField()),
            ("attempt", models.IntegerField()),
            ("created_at", InstantField()),
            ("level", models.IntegerField()),
            ("level_name", models.TextField()),
            ("logger", models.TextField()),
            ("message", models.TextField()),
            ("item", link("fractor_django.workitem")),
        ],
        constraints=[
            models.UniqueConstraint(fields=("item", "number"), name="fractor_log_of_item")
        ],
    ),
    table(
        "Place",
        "fractor_place",
        [
            ("id", own_id()),
            ("run_id", models.BigIntegerField()),
            ("key", KeyField()),
            ("most", models.IntegerField()),
            ("granted", models.BooleanField(db_default=False)),
            ("stalled", models.BooleanField(db_default=False)),
            ("priority", models.SmallIntegerField()),
            ("rank", models.FloatField()),
            ("fair_key", KeyField(db_default="")),
            ("due_at", models.FloatField()),
        ],
        indexes=[
            models.Index(fields=["run_id"], name="fractor_place_of_run"),
            partial_index("fractor_place_granted", "key", "granted"),
            partial_index("fractor_place_waiting", "key priority rank", "NOT granted"),
            partial_index("fractor_place_turns", "key priority fair_key rank", "NOT granted"),
            partial_index("fractor_place_stalled", "run_id", "stalled"),
        ],
    ),
    table(
        "Schedule",
        "fractor_schedule",
        [
            ("id", own_id()),
            ("name", KeyField()),
            ("scope", KeyField(db_default="")),
            ("declared_key", KeyField(null=True)),
            ("input_digest", KeyField(null=True)),
            ("target", KeyField()),
            ("expression", models.TextField()),
            ("tz", models.TextField(null=True)),
            ("overlap", KeyField()),
            ("catch_up", models.BigIntegerField()),
            ("paused", models.BooleanField(db_default=False)),
            ("next_at", InstantField()),
            ("retry_at", InstantField(null=True)),
            ("error", models.TextField(null=True)),
            ("last_slot", InstantField(null=True)),
            ("input_json", models.TextField(null=True)),
            ("captured_json", models.TextField(null=True)),
            ("last_item", link("fractor_django.workitem", null=True)),
            ("last_run", link("fractor_django.workflowrun", null=True)),
        ],
        verbose_name="schedule",
        verbose_name_plural="schedules",
        indexes=[
            partial_index("fractor_schedule_next", "next_at", "NOT paused AND retry_at IS NULL"),
            partial_index("fractor_schedule_retry", "retry_at", Q(("retry_at__isnull", False))),
            partial_index("fractor_schedule_item", "last_item", Q(("last_item__isnull", False))),
            partial_index("fractor_schedule_run", "last_run", Q(("last_run__isnull", False))),
            partial_index(
                "fractor_schedule_declared", "declared_key", Q(("declared_key__isnull", False))
            ),
        ],
        constraints=[
            models.UniqueConstraint(fields=("name", "scope"), name="fractor_schedule_name")
        ],
    ),
    table(
        "Step",
        "fractor_step",
        [
            (
                "pk",
                models.CompositePrimaryKey(
                    "item",
                    "position",
                    blank=True,
                    editable=False,
                    primary_key=True,
                    serialize=False,
                ),
            ),
            ("position", models.IntegerField()),
            ("of_fallback", models.BooleanField()),
            ("kind", KeyField(choices=named("step sleep event child"))),
            ("name", KeyField()),
            ("number", models.IntegerField()),
            (
                "state",
                KeyField(
                    choices=named(
                        "succeeded failed timed_out waiting delivered retrying replayed pending"
                    )
                ),
            ),
            ("failed_attempts", models.IntegerField(db_default=0)),
            ("fatal", models.BooleanField(db_default=False)),
            ("revision", models.IntegerField(db_default=0)),
            ("started_at", InstantField()),
            ("due_at", InstantField(null=True)),
            ("finished_at", InstantField(null=True)),
            ("type_json", models.TextField(null=True)),
            ("error_json", models.TextField(null=True)),
            ("value_json", models.TextField(null=True)),
            ("item", link("fractor_django.workitem", related_name="records")),
            ("run", link("fractor_django.workflowrun", null=True)),
        ],
        indexes=[
            partial_index("fractor_step_waiting", "item", Q(("state", "waiting"))),
            partial_index(
                "fractor_step_oldest", "started_at", Q(("state", "waiting"), ("kind", "event"))
            ),
            partial_index(
                "fractor_step_of_run",
                "run name started_at",
                Q(("state", "waiting"), ("kind", "event")),
            ),
        ],
    ),
    table(
        "Submission",
        "fractor_submission",
        [
            ("key", KeyField(primary_key=True, serialize=False)),
            ("created_at", InstantField()),
            ("answer_json", models.TextField(null=True)),
        ],
        indexes=[models.Index(fields=["created_at"], name="fractor_submission_age")],
    ),
]

# None of these makes either database rewrite a table. An `AlterField` changes only the choices.
COLUMNS = [
    AddField("workflowrun", "behind_twin", models.BooleanField(null=True)),
    AddField("workflowrun", "captured_json", models.TextField(null=True)),
    AddField("workflowrun", "debounced", models.BooleanField(null=True)),
    AddField("workflowrun", "expires_at", InstantField(null=True)),
    AddField("workflowrun", "fair_key", KeyField(null=True)),
    AddField("workflowrun", "held_by", KeyField(null=True)),
    AddField("workflowrun", "limits_json", models.TextField(null=True)),
    AddField("workflowrun", "pruned_at", InstantField(null=True)),
    AddField("workflowrun", "rested", models.FloatField(null=True)),
    AddField("workflowrun", "resuming", models.BooleanField(null=True)),
    AddField("workflowrun", "steady", models.BooleanField(null=True)),
    AddField("workflowrun", "undo_item", link("fractor_django.workitem", null=True)),
    AddField("workflowrun", "undoable", models.BooleanField(null=True)),
    AddField(
        "workflowrun", "undoing", KeyField(choices=named("failed cancelled parent"), null=True)
    ),
    AddField("workflowrun", "watched", models.BooleanField(null=True)),
    AddField("jobrun", "detached", models.BooleanField(db_default=models.Value(False), null=True)),
    AddField("jobrun", "pruned", models.BooleanField(db_default=models.Value(False), null=True)),
    AddField(
        "jobrun", "stale_children", models.BigIntegerField(db_default=models.Value(0), null=True)
    ),
    AlterField(
        "jobrun",
        "state",
        KeyField(
            choices=named("pending running succeeded failed cancelled skipped undone"),
            db_default="pending",
        ),
    ),
    RemoveIndex("limitstate", "fractor_limit_due"),
    RemoveField("limitstate", "check_at"),
    RemoveField("limitstate", "terms_json"),
    AddField("limitstate", "counted_at", models.FloatField(null=True)),
    AddField("limitstate", "held_until", models.FloatField(null=True)),
    AddField("limitstate", "holder_id", models.BigIntegerField(null=True)),
    AddField("limitstate", "recent", models.IntegerField(null=True)),
    AddField("limitstate", "recounted_at", models.FloatField(null=True)),
    AddField("limitstate", "stalled", models.BooleanField(null=True)),
    AddField("limitstate", "turns_json", models.TextField(null=True)),
    AddField("limitstate", "wake_at", models.FloatField(null=True)),
    AddField("supervisorstate", "limits_json", models.TextField(null=True)),
    AddField("workitem", "batch_limit", models.IntegerField(null=True)),
    AddField("workitem", "batch_size", models.IntegerField(null=True)),
    AddField(
        "workitem",
        "blocked_for",
        KeyField(choices=named("turn limit child_run attempts event children"), null=True),
    ),
    AddField("workitem", "captured_json", models.TextField(null=True)),
    AddField("workitem", "debounced", models.BooleanField(null=True)),
    AddField("workitem", "fair_key", KeyField(null=True)),
    AddField("workitem", "line", models.BigIntegerField(null=True)),
    AddField("workitem", "order_key", KeyField(null=True)),
    AddField("workitem", "redone", models.IntegerField(null=True)),
    AddField("workitem", "snoozed_at", InstantField(null=True)),
    AddField(
        "workitem",
        "snoozed_for",
        KeyField(
            choices=named("retry_later database migration batch deploy sleep event"), null=True
        ),
    ),
    AlterField(
        "workitem",
        "kind",
        KeyField(choices=named("work plan fallback hook batch undo undo_child"), db_default="work"),
    ),
]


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


PAGES = [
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
]


class Migration(migrations.Migration):
    dependencies = [("fractor_django", "0002_retire_old_supervisors")]
    operations = [*TABLES, *PAGES, Briefly(COLUMNS)]

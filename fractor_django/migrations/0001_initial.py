from typing import Any

import django.db.models.deletion
import django.db.models.manager
from django.db import migrations, models

import fractor_django.models.fields


def leave_room_for_row_versions(apps: Any, schema_editor: Any) -> None:
    """An item's key is indexed again at each change of state, and full pages slow that down."""
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute("ALTER INDEX IF EXISTS fractor_item_pkey SET (fillfactor = 40)")


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Failure",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", fractor_django.models.fields.KeyField()),
                ("queue", fractor_django.models.fields.KeyField()),
                ("attempt", models.IntegerField()),
                ("created_at", fractor_django.models.fields.InstantField()),
                ("duration", models.FloatField()),
                (
                    "error_category",
                    fractor_django.models.fields.KeyField(
                        choices=[
                            ("validation", "validation"),
                            ("timeout", "timeout"),
                            ("network", "network"),
                            ("resource", "resource"),
                            ("business", "business"),
                            ("system", "system"),
                            ("unknown", "unknown"),
                        ]
                    ),
                ),
                (
                    "error_severity",
                    fractor_django.models.fields.KeyField(
                        choices=[
                            ("critical", "critical"),
                            ("error", "error"),
                            ("warning", "warning"),
                            ("info", "info"),
                        ]
                    ),
                ),
                ("error_code", fractor_django.models.fields.KeyField(null=True)),
                ("error_class", models.TextField(null=True)),
                ("fingerprint", fractor_django.models.fields.KeyField()),
                ("place", models.TextField()),
                ("verdict", models.TextField()),
                ("error_message", models.TextField()),
                ("context_json", models.TextField()),
                ("traceback", models.TextField(null=True)),
            ],
            options={
                "db_table": "fractor_failure",
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="QueueState",
            fields=[
                ("name", fractor_django.models.fields.KeyField(primary_key=True, serialize=False)),
                ("paused", models.BooleanField(db_default=False)),
            ],
            options={
                "db_table": "fractor_queue",
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="SupervisorState",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("host", models.TextField()),
                ("pid", models.IntegerField()),
                ("lock_path", models.TextField()),
                ("lease", models.FloatField()),
                ("started_at", fractor_django.models.fields.InstantField()),
                ("heartbeat_at", fractor_django.models.fields.InstantField()),
                ("memory_bytes", models.BigIntegerField(db_default=0)),
                ("only_run_id", models.BigIntegerField(null=True)),
                ("pools_json", models.TextField()),
                ("names_json", models.TextField()),
            ],
            options={
                "db_table": "fractor_supervisor",
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Admission",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", fractor_django.models.fields.KeyField()),
                ("item_id", models.BigIntegerField()),
                ("claim", models.IntegerField()),
                ("counts_until", models.FloatField()),
                ("ended", models.BooleanField(db_default=False)),
            ],
            options={
                "db_table": "fractor_admission",
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(fields=["key", "counts_until"], name="fractor_admission_rate"),
                    models.Index(
                        condition=models.Q(("ended", False)),
                        fields=["key", "item_id"],
                        name="fractor_admission_open",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="AttemptFigure",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("start", models.BigIntegerField()),
                ("span", models.IntegerField(db_default=60)),
                ("supervisor_id", models.BigIntegerField()),
                ("name", fractor_django.models.fields.KeyField()),
                ("queue", fractor_django.models.fields.KeyField()),
                ("bucket", models.SmallIntegerField()),
                ("succeeded", models.BigIntegerField()),
                ("failed", models.BigIntegerField()),
            ],
            options={
                "db_table": "fractor_attempt_figure",
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
                "constraints": [
                    models.UniqueConstraint(
                        fields=("start", "span", "supervisor_id", "name", "queue", "bucket"),
                        name="fractor_attempt_figure_key",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="ErrorGroup",
            fields=[],
            options={
                "verbose_name": "error group",
                "verbose_name_plural": "errors",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("fractor_django.failure",),
        ),
        migrations.CreateModel(
            name="FailureFigure",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("start", models.BigIntegerField()),
                ("span", models.IntegerField(db_default=60)),
                ("supervisor_id", models.BigIntegerField()),
                ("name", fractor_django.models.fields.KeyField()),
                ("queue", fractor_django.models.fields.KeyField()),
                ("fingerprint", fractor_django.models.fields.KeyField()),
                ("error_category", fractor_django.models.fields.KeyField()),
                ("error_severity", fractor_django.models.fields.KeyField()),
                ("error_code", fractor_django.models.fields.KeyField()),
                ("failed", models.BigIntegerField()),
            ],
            options={
                "db_table": "fractor_failure_figure",
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
                "constraints": [
                    models.UniqueConstraint(
                        fields=(
                            "start",
                            "span",
                            "supervisor_id",
                            "name",
                            "queue",
                            "fingerprint",
                            "error_category",
                            "error_severity",
                            "error_code",
                        ),
                        name="fractor_failure_figure_key",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="LimitState",
            fields=[
                ("key", fractor_django.models.fields.KeyField(primary_key=True, serialize=False)),
                ("check_at", models.FloatField(null=True)),
                ("terms_json", models.TextField(null=True)),
                ("used_at", models.FloatField(db_default=0)),
                ("failures_in_a_row", models.IntegerField(db_default=0)),
                ("open_until", models.FloatField(db_default=0)),
            ],
            options={
                "db_table": "fractor_limit",
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(
                        condition=models.Q(("check_at__isnull", False)),
                        fields=["check_at"],
                        name="fractor_limit_due",
                    )
                ],
            },
        ),
        migrations.CreateModel(
            name="Overview",
            fields=[],
            options={
                "verbose_name": "overview",
                "verbose_name_plural": "overview",
                "permissions": [
                    ("view_dashboard", "Can view the dashboard"),
                    (
                        "operate_queues",
                        "Can pause, resume and clear queues, and cancel or hasten work",
                    ),
                    ("replay_work", "Can replay, correct and discard dead letters, and rerun jobs"),
                    ("start_runs", "Can start runs of workflows"),
                ],
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("fractor_django.queuestate",),
        ),
        migrations.CreateModel(
            name="WorkflowRun",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", fractor_django.models.fields.KeyField()),
                (
                    "state",
                    fractor_django.models.fields.KeyField(
                        choices=[
                            ("pending", "pending"),
                            ("running", "running"),
                            ("succeeded", "succeeded"),
                            ("failed", "failed"),
                            ("cancelled", "cancelled"),
                        ],
                        db_default="pending",
                    ),
                ),
                ("queue", fractor_django.models.fields.KeyField()),
                (
                    "priority",
                    models.SmallIntegerField(
                        choices=[
                            (0, "critical"),
                            (1, "high"),
                            (2, "normal"),
                            (3, "low"),
                            (4, "background"),
                        ]
                    ),
                ),
                ("unique_key", fractor_django.models.fields.KeyField(null=True)),
                ("reopened", models.BooleanField(db_default=False)),
                ("created_at", fractor_django.models.fields.InstantField()),
                ("due_at", fractor_django.models.fields.InstantField()),
                ("started_at", fractor_django.models.fields.InstantField(null=True)),
                ("finished_at", fractor_django.models.fields.InstantField(null=True)),
                ("graph_json", models.TextField()),
                ("arguments_json", models.TextField()),
                (
                    "parent",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fractor_django.workflowrun",
                    ),
                ),
                (
                    "root",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fractor_django.workflowrun",
                    ),
                ),
            ],
            options={
                "verbose_name": "run",
                "verbose_name_plural": "runs",
                "db_table": "fractor_run",
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="JobRun",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", fractor_django.models.fields.KeyField()),
                (
                    "state",
                    fractor_django.models.fields.KeyField(
                        choices=[
                            ("pending", "pending"),
                            ("running", "running"),
                            ("succeeded", "succeeded"),
                            ("failed", "failed"),
                            ("cancelled", "cancelled"),
                            ("skipped", "skipped"),
                        ],
                        db_default="pending",
                    ),
                ),
                (
                    "phase",
                    fractor_django.models.fields.KeyField(
                        choices=[
                            ("waiting", "waiting"),
                            ("planning", "planning"),
                            ("planned", "planned"),
                            ("skipped", "skipped"),
                            ("open", "open"),
                        ],
                        db_default="waiting",
                    ),
                ),
                ("serial", models.BooleanField(db_default=False)),
                ("stale", models.BooleanField(db_default=False)),
                ("total", models.BigIntegerField(db_default=0)),
                ("succeeded", models.BigIntegerField(db_default=0)),
                ("dead", models.BigIntegerField(db_default=0)),
                ("discarded", models.BigIntegerField(db_default=0)),
                ("cancelled", models.BigIntegerField(db_default=0)),
                ("intolerable", models.BigIntegerField(db_default=0)),
                ("unmade", models.BigIntegerField(db_default=0)),
                ("concurrency", models.IntegerField(db_default=0)),
                ("readable_at", fractor_django.models.fields.InstantField(null=True)),
                ("started_at", fractor_django.models.fields.InstantField(null=True)),
                ("finished_at", fractor_django.models.fields.InstantField(null=True)),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fractor_django.workflowrun",
                    ),
                ),
            ],
            options={
                "db_table": "fractor_job",
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="WorkflowDefinition",
            fields=[],
            options={
                "verbose_name": "workflow",
                "verbose_name_plural": "workflows",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("fractor_django.workflowrun",),
        ),
        migrations.CreateModel(
            name="WorkItem",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", fractor_django.models.fields.KeyField()),
                ("queue", fractor_django.models.fields.KeyField()),
                (
                    "priority",
                    models.SmallIntegerField(
                        choices=[
                            (0, "critical"),
                            (1, "high"),
                            (2, "normal"),
                            (3, "low"),
                            (4, "background"),
                        ]
                    ),
                ),
                (
                    "state",
                    fractor_django.models.fields.KeyField(
                        choices=[
                            ("scheduled", "scheduled"),
                            ("blocked", "blocked"),
                            ("ready", "ready"),
                            ("running", "running"),
                            ("succeeded", "succeeded"),
                            ("dead", "dead"),
                            ("cancelled", "cancelled"),
                        ]
                    ),
                ),
                (
                    "kind",
                    fractor_django.models.fields.KeyField(
                        choices=[
                            ("work", "work"),
                            ("plan", "plan"),
                            ("fallback", "fallback"),
                            ("hook", "hook"),
                        ],
                        db_default="work",
                    ),
                ),
                ("position", fractor_django.models.fields.KeyField(null=True)),
                ("each_index", models.BigIntegerField(null=True)),
                ("created_at", fractor_django.models.fields.InstantField()),
                ("due_at", fractor_django.models.fields.InstantField()),
                ("expires_at", fractor_django.models.fields.InstantField(null=True)),
                ("started_at", fractor_django.models.fields.InstantField(null=True)),
                ("finished_at", fractor_django.models.fields.InstantField(null=True)),
                ("duration", models.FloatField(null=True)),
                ("claim", models.IntegerField(db_default=0)),
                ("supervisor_id", models.BigIntegerField(null=True)),
                ("failed_attempts", models.IntegerField(db_default=0)),
                ("crashes", models.IntegerField(db_default=0)),
                ("rescues", models.IntegerField(db_default=0)),
                ("replays", models.IntegerField(db_default=0)),
                ("revision", models.IntegerField(db_default=0)),
                ("cancelling", models.IntegerField(db_default=0)),
                ("committed", models.BooleanField(db_default=False)),
                ("tolerated", models.BooleanField(db_default=False)),
                ("lanes", models.IntegerField(db_default=0)),
                ("aged", models.IntegerField(db_default=0)),
                ("unique_key", fractor_django.models.fields.KeyField(null=True)),
                ("limits_json", models.TextField(null=True)),
                ("held_by", fractor_django.models.fields.KeyField(null=True)),
                (
                    "error_category",
                    fractor_django.models.fields.KeyField(
                        choices=[
                            ("validation", "validation"),
                            ("timeout", "timeout"),
                            ("network", "network"),
                            ("resource", "resource"),
                            ("business", "business"),
                            ("system", "system"),
                            ("unknown", "unknown"),
                        ],
                        null=True,
                    ),
                ),
                (
                    "error_severity",
                    fractor_django.models.fields.KeyField(
                        choices=[
                            ("critical", "critical"),
                            ("error", "error"),
                            ("warning", "warning"),
                            ("info", "info"),
                        ],
                        null=True,
                    ),
                ),
                ("error_code", fractor_django.models.fields.KeyField(null=True)),
                ("progress_json", models.TextField(null=True)),
                ("checkpoint_json", models.TextField(null=True)),
                ("result_json", models.TextField(null=True)),
                ("input_json", models.TextField(null=True)),
                (
                    "child_run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fractor_django.workflowrun",
                    ),
                ),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="items",
                        to="fractor_django.jobrun",
                    ),
                ),
                (
                    "last_failure",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fractor_django.failure",
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="items",
                        to="fractor_django.workflowrun",
                    ),
                ),
            ],
            options={
                "verbose_name": "work item",
                "verbose_name_plural": "work items",
                "db_table": "fractor_item",
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.AddField(
            model_name="workflowrun",
            name="parent_item",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="fractor_django.workitem",
            ),
        ),
        migrations.CreateModel(
            name="Page",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("claim", models.IntegerField()),
                ("first", models.BigIntegerField()),
                ("size", models.IntegerField()),
                ("lines", models.TextField()),
                (
                    "item",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fractor_django.workitem",
                    ),
                ),
            ],
            options={
                "db_table": "fractor_page",
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.AddField(
            model_name="failure",
            name="item",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="+",
                to="fractor_django.workitem",
            ),
        ),
        migrations.CreateModel(
            name="DeadLetter",
            fields=[],
            options={
                "verbose_name": "dead letter",
                "verbose_name_plural": "dead letters",
                "proxy": True,
                "default_permissions": (),
                "base_manager_name": "any_state",
                "indexes": [],
                "constraints": [],
            },
            bases=("fractor_django.workitem",),
            managers=[
                ("objects", django.db.models.manager.Manager()),
                ("any_state", django.db.models.manager.Manager()),
            ],
        ),
        migrations.CreateModel(
            name="Feed",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("queue", fractor_django.models.fields.KeyField()),
                ("prefix", fractor_django.models.fields.KeyField()),
                ("first", models.BigIntegerField()),
                ("size", models.IntegerField()),
                (
                    "job",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fractor_django.jobrun",
                    ),
                ),
                (
                    "page",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fractor_django.page",
                    ),
                ),
            ],
            options={
                "db_table": "fractor_feed",
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
                "indexes": [
                    models.Index(fields=["job", "prefix", "first"], name="fractor_feed_of_job")
                ],
            },
        ),
        migrations.AddIndex(
            model_name="jobrun",
            index=models.Index(fields=["run", "name"], name="fractor_job_of_run"),
        ),
        migrations.AddIndex(
            model_name="workitem",
            index=models.Index(
                condition=models.Q(("state", "ready")),
                fields=["queue", "priority", "due_at", "id"],
                name="fractor_item_ready",
            ),
        ),
        migrations.AddIndex(
            model_name="workitem",
            index=models.Index(
                condition=models.Q(("state", "running")),
                fields=["supervisor_id"],
                name="fractor_item_running",
            ),
        ),
        migrations.AddIndex(
            model_name="workitem",
            index=models.Index(
                condition=models.Q(("state", "scheduled")),
                fields=["due_at"],
                name="fractor_item_scheduled",
            ),
        ),
        migrations.AddIndex(
            model_name="workitem",
            index=models.Index(
                condition=models.Q(("state", "scheduled"), ("state", "blocked"), _connector="OR"),
                fields=["queue", "state"],
                name="fractor_item_waiting",
            ),
        ),
        migrations.AddIndex(
            model_name="workitem",
            index=models.Index(
                condition=models.Q(("held_by__isnull", False)),
                fields=["held_by", "priority", "id"],
                name="fractor_item_held",
            ),
        ),
        migrations.AddIndex(
            model_name="workitem",
            index=models.Index(
                condition=models.Q(("state", "dead")),
                fields=["name", "id"],
                name="fractor_item_dead",
            ),
        ),
        migrations.AddIndex(
            model_name="workitem",
            index=models.Index(
                condition=models.Q(("claim__gte", 0), ("state", "dead")),
                fields=["id"],
                name="fractor_item_dead_by_id",
            ),
        ),
        migrations.AddIndex(
            model_name="workitem",
            index=models.Index(
                condition=models.Q(("expires_at__isnull", False)),
                fields=["expires_at"],
                name="fractor_item_expiring",
            ),
        ),
        migrations.AddIndex(
            model_name="workitem",
            index=models.Index(
                condition=models.Q(("job__isnull", False)),
                fields=["job", "state", "position"],
                name="fractor_item_of_job",
            ),
        ),
        migrations.AddIndex(
            model_name="workitem",
            index=models.Index(
                condition=models.Q(
                    ("child_run__isnull", True), ("held_by__isnull", True), ("state", "blocked")
                ),
                fields=["job", "state", "position"],
                name="fractor_item_in_line",
            ),
        ),
        migrations.AddIndex(
            model_name="workitem",
            index=models.Index(
                condition=models.Q(
                    ("state", "blocked"),
                    models.Q(
                        ("held_by__isnull", False), ("child_run__isnull", False), _connector="OR"
                    ),
                ),
                fields=["job", "state"],
                name="fractor_item_parked",
            ),
        ),
        migrations.AddIndex(
            model_name="workitem",
            index=models.Index(
                condition=models.Q(("run__isnull", False)),
                fields=["run"],
                name="fractor_item_of_run",
            ),
        ),
        migrations.AddConstraint(
            model_name="workitem",
            constraint=models.UniqueConstraint(
                condition=models.Q(("claim", 0), ("unique_key__isnull", False)),
                fields=("name", "unique_key"),
                name="fractor_item_unique",
            ),
        ),
        migrations.AddIndex(
            model_name="workflowrun",
            index=models.Index(fields=["name", "id"], name="fractor_run_by_name"),
        ),
        migrations.AddIndex(
            model_name="workflowrun",
            index=models.Index(fields=["state", "id"], name="fractor_run_by_state"),
        ),
        migrations.AddIndex(
            model_name="workflowrun",
            index=models.Index(
                condition=models.Q(("root__isnull", False)),
                fields=["root"],
                name="fractor_run_root",
            ),
        ),
        migrations.AddIndex(
            model_name="workflowrun",
            index=models.Index(
                condition=models.Q(("parent__isnull", False)),
                fields=["parent"],
                name="fractor_run_parent",
            ),
        ),
        migrations.AddConstraint(
            model_name="workflowrun",
            constraint=models.UniqueConstraint(
                condition=models.Q(
                    ("finished_at__isnull", True),
                    ("reopened", False),
                    ("unique_key__isnull", False),
                ),
                fields=("name", "unique_key"),
                name="fractor_run_unique",
            ),
        ),
        migrations.AddIndex(
            model_name="page",
            index=models.Index(fields=["item", "first"], name="fractor_page_of_item"),
        ),
        migrations.AddIndex(
            model_name="failure",
            index=models.Index(fields=["item"], name="fractor_failure_of_item"),
        ),
        migrations.AddIndex(
            model_name="failure",
            index=models.Index(fields=["fingerprint", "id"], name="fractor_failure_group"),
        ),
        migrations.RunPython(
            leave_room_for_row_versions, migrations.RunPython.noop, hints={"model_name": "workitem"}
        ),
    ]

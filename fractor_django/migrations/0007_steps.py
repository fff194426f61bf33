import django.db.models.deletion
from django.db import migrations, models

import fractor_django.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("fractor_django", "0006_submissions"),
    ]

    operations = [
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "taker",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fractor_django.workitem",
                    ),
                ),
                (
                    "run",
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
                    "item",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to="fractor_django.workitem",
                    ),
                ),
                ("name", fractor_django.models.fields.KeyField()),
                ("key", fractor_django.models.fields.KeyField(null=True)),
                (
                    "state",
                    fractor_django.models.fields.KeyField(
                        choices=[
                            ("pending", "pending"),
                            ("taken", "taken"),
                            ("refused", "refused"),
                        ],
                        db_default="pending",
                    ),
                ),
                ("created_at", fractor_django.models.fields.InstantField()),
                ("check_at", fractor_django.models.fields.InstantField(null=True)),
                ("refusal", models.TextField(null=True)),
                ("value_json", models.TextField()),
            ],
            options={
                "db_table": "fractor_event",
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="Step",
            fields=[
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
                (
                    "run",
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
                    "item",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="records",
                        to="fractor_django.workitem",
                    ),
                ),
                ("position", models.IntegerField()),
                ("of_fallback", models.BooleanField()),
                (
                    "kind",
                    fractor_django.models.fields.KeyField(
                        choices=[
                            ("step", "step"),
                            ("sleep", "sleep"),
                            ("event", "event"),
                            ("child", "child"),
                        ]
                    ),
                ),
                ("name", fractor_django.models.fields.KeyField()),
                ("number", models.IntegerField()),
                (
                    "state",
                    fractor_django.models.fields.KeyField(
                        choices=[
                            ("succeeded", "succeeded"),
                            ("failed", "failed"),
                            ("timed_out", "timed_out"),
                            ("waiting", "waiting"),
                            ("delivered", "delivered"),
                            ("retrying", "retrying"),
                            ("replayed", "replayed"),
                            ("pending", "pending"),
                        ]
                    ),
                ),
                ("failed_attempts", models.IntegerField(db_default=0)),
                ("fatal", models.BooleanField(db_default=False)),
                ("started_at", fractor_django.models.fields.InstantField()),
                ("due_at", fractor_django.models.fields.InstantField(null=True)),
                ("finished_at", fractor_django.models.fields.InstantField(null=True)),
                ("type_json", models.TextField(null=True)),
                ("error_json", models.TextField(null=True)),
                ("value_json", models.TextField(null=True)),
            ],
            options={
                "db_table": "fractor_step",
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.AlterField(
            model_name="workitem",
            name="blocked_for",
            field=fractor_django.models.fields.KeyField(
                choices=[
                    ("turn", "turn"),
                    ("limit", "limit"),
                    ("child_run", "child_run"),
                    ("attempts", "attempts"),
                    ("event", "event"),
                    ("children", "children"),
                ],
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="workitem",
            name="snoozed_for",
            field=fractor_django.models.fields.KeyField(
                choices=[
                    ("retry_later", "retry_later"),
                    ("database", "database"),
                    ("migration", "migration"),
                    ("deploy", "deploy"),
                    ("sleep", "sleep"),
                    ("event", "event"),
                ],
                null=True,
            ),
        ),
        migrations.AddIndex(
            model_name="workflowrun",
            index=models.Index(
                condition=models.Q(("parent_item__isnull", False)),
                fields=["parent_item", "finished_at"],
                name="fractor_run_of_item",
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                condition=models.Q(("item__isnull", False)),
                fields=["item", "state", "name", "id"],
                name="fractor_event_of_item",
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                condition=models.Q(("run__isnull", False)),
                fields=["run", "state", "name", "id"],
                name="fractor_event_of_run",
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                condition=models.Q(("check_at__isnull", False)),
                fields=["check_at"],
                name="fractor_event_unchecked",
            ),
        ),
        migrations.AddConstraint(
            model_name="event",
            constraint=models.UniqueConstraint(
                condition=models.Q(("item__isnull", False), ("key__isnull", False)),
                fields=("item", "key"),
                name="fractor_event_item_key",
            ),
        ),
        migrations.AddConstraint(
            model_name="event",
            constraint=models.UniqueConstraint(
                condition=models.Q(("key__isnull", False), ("run__isnull", False)),
                fields=("run", "key"),
                name="fractor_event_run_key",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("state", "waiting")),
                fields=["item"],
                name="fractor_step_waiting",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("state", "waiting"), ("kind", "event")),
                fields=["started_at"],
                name="fractor_step_oldest",
            ),
        ),
        migrations.AddIndex(
            model_name="step",
            index=models.Index(
                condition=models.Q(("state", "waiting"), ("kind", "event")),
                fields=["run", "name", "started_at"],
                name="fractor_step_of_run",
            ),
        ),
    ]

"""Takes supervisors of 0.1.0 out of service, as they would misread what later versions store.

One claims only while its row exists, so the rows go, and a check refuses it a new one. The check's
name is the message that it logs. It rescues nothing either: it fails on a peer with no `lock_path`.
"""

from typing import Any

from django.db import migrations, models

from ._online import run_briefly

TABLE = "fractor_supervisor"
# No rebuild of the table: SQLite would forget which ids it has used, and claims still name them.
RETIRE = [
    f"DELETE FROM {TABLE}",
    f"ALTER TABLE {TABLE} DROP COLUMN lock_path",
    # The default lets an old supervisor's insert get as far as the check.
    f"ALTER TABLE {TABLE} ADD COLUMN lock_file text NOT NULL DEFAULT ''",
    f"""ALTER TABLE {TABLE} ADD COLUMN lock_path text
        CONSTRAINT "Stop this 0.1.0 supervisor: the database has been upgraded"
        CHECK (lock_path IS NULL)""",
]
ALLOW = [
    f"ALTER TABLE {TABLE} DROP COLUMN lock_path",
    f"ALTER TABLE {TABLE} RENAME COLUMN lock_file TO lock_path",
]


def retire(apps: Any, schema_editor: Any) -> None:
    run_briefly(schema_editor, [TABLE], RETIRE)


def allow(apps: Any, schema_editor: Any) -> None:
    run_briefly(schema_editor, [TABLE], ALLOW)


class Migration(migrations.Migration):
    dependencies = [("fractor_django", "0001_initial")]

    operations = [
        migrations.SeparateDatabaseAndState(
            [migrations.RunPython(retire, allow, hints={"model_name": "supervisorstate"})],
            [
                migrations.AlterField(
                    "supervisorstate",
                    "lock_path",
                    models.TextField(db_column="lock_file", db_default=""),
                )
            ],
        )
    ]

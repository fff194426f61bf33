from django.db import migrations, models
from django.db.migrations import AddField, AlterField

from fractor_django.models.fields import KeyField, link


def named(names: str) -> list[tuple[str, str]]:
    return [(name, name) for name in names.split()]


JOB_STATES = named("pending running succeeded failed cancelled skipped undone")
KINDS = named("work plan fallback hook batch undo undo_child")
CAUSES = named("failed cancelled parent")


class Migration(migrations.Migration):
    dependencies = [("fractor_django", "0009_schedules")]

    operations = [
        AddField("workflowrun", "undoable", models.BooleanField(null=True)),
        AddField("workflowrun", "undoing", KeyField(choices=CAUSES, null=True)),
        AddField("workflowrun", "resuming", models.BooleanField(null=True)),
        AddField("workflowrun", "undo_item", link("fractor_django.workitem", null=True)),
        AddField("workflowrun", "watched", models.BooleanField(null=True)),
        # Only the choices change, which takes no SQL.
        AlterField("jobrun", "state", KeyField(choices=JOB_STATES, db_default="pending")),
        AlterField("workitem", "kind", KeyField(choices=KINDS, db_default="work")),
    ]

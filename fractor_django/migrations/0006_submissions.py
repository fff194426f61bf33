from django.db import migrations, models

import fractor_django.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("fractor_django", "0005_logs"),
    ]

    operations = [
        migrations.AddField(
            model_name="workflowrun",
            name="rested",
            field=models.FloatField(null=True),
        ),
        migrations.CreateModel(
            name="Submission",
            fields=[
                ("key", fractor_django.models.fields.KeyField(primary_key=True, serialize=False)),
                ("created_at", fractor_django.models.fields.InstantField()),
                ("answer_json", models.TextField(null=True)),
            ],
            options={
                "db_table": "fractor_submission",
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
                "indexes": [models.Index(fields=["created_at"], name="fractor_submission_age")],
            },
        ),
    ]

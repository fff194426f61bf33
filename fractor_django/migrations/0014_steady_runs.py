from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("fractor_django", "0013_debounced_runs")]

    operations = [migrations.AddField("workflowrun", "steady", models.BooleanField(null=True))]

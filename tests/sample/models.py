from django.db import models


class Entry(models.Model):
    """A ledger line. Nothing keeps it unique, so a job that writes twice shows."""

    account = models.CharField(max_length=100, db_index=True)
    number = models.IntegerField()

    def __str__(self):
        return f"{self.account} {self.number}"

"""The forms that have been acted on, so that one which is sent again does not act again."""

from django.db import models

from .fields import InstantField, KeyField
from .routing import EngineModel


class Submission(EngineModel):
    """One posted form. Its answer is NULL while the first request is at work."""

    key = KeyField(primary_key=True)
    created_at = InstantField()
    answer_json = models.TextField(null=True)

    class Meta(EngineModel.Meta):
        db_table = "fractor_submission"
        indexes = [models.Index(name="fractor_submission_age", fields=["created_at"])]

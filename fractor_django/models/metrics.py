"""Metrics that are rolled up as work is recorded, so that no page has to count work items."""

from django.db import models

from .fields import KeyField, partial_index
from .routing import EngineModel

MINUTE, HOUR, DAY = 60, 3600, 86400

_UNMERGED = models.Q(supervisor_id__gt=0)


class Period(EngineModel):
    """One supervisor's counts for the `span` seconds from `start`, in seconds since 1970.

    A supervisor writes only rows of its own, so none waits for another. Their minutes are soon
    merged, then into hours, and those into quarters of a day. A merged row's `supervisor_id` is 0.
    """

    start = models.BigIntegerField()
    span = models.IntegerField(db_default=MINUTE)
    supervisor_id = models.BigIntegerField()
    name = KeyField()
    queue = KeyField()

    class Meta(EngineModel.Meta):
        abstract = True


class AttemptFigure(Period):
    """A histogram's bucket: the attempts that took up to 2 ** (bucket / 4) microseconds."""

    bucket = models.SmallIntegerField()
    succeeded = models.BigIntegerField()
    failed = models.BigIntegerField()

    class Meta(Period.Meta):
        db_table = "fractor_attempt_figure"
        indexes = [partial_index("fractor_attempt_unmerged", "supervisor_id", _UNMERGED)]
        constraints = [
            models.UniqueConstraint(
                name="fractor_attempt_figure_key",
                fields=["start", "span", "supervisor_id", "name", "queue", "bucket"],
            )
        ]


class FailureFigure(Period):
    """The count of failed attempts of one kind. `error_code` is empty where they had none."""

    fingerprint = KeyField()
    error_category = KeyField()
    error_severity = KeyField()
    error_code = KeyField()
    failed = models.BigIntegerField()

    class Meta(Period.Meta):
        db_table = "fractor_failure_figure"
        indexes = [partial_index("fractor_failure_unmerged", "supervisor_id", _UNMERGED)]
        constraints = [
            models.UniqueConstraint(
                name="fractor_failure_figure_key",
                fields=[
                    *("start", "span", "supervisor_id", "name", "queue", "fingerprint"),
                    *("error_category", "error_severity", "error_code"),
                ],
            )
        ]


class Total(EngineModel):
    """The counts of all the merged periods there have been. Such a row is never deleted."""

    name = KeyField()
    queue = KeyField()
    failed = models.BigIntegerField()

    class Meta(EngineModel.Meta):
        abstract = True


class AttemptTotal(Total):
    """The running total of one bucket of `AttemptFigure`."""

    bucket = models.SmallIntegerField()
    succeeded = models.BigIntegerField()

    class Meta(Total.Meta):
        db_table = "fractor_attempt_total"
        constraints = [
            models.UniqueConstraint(
                name="fractor_attempt_total_key", fields=["name", "queue", "bucket"]
            )
        ]


class FailureTotal(Total):
    """The running total of `FailureFigure`, without the columns whose values have no bound."""

    error_category = KeyField()
    error_severity = KeyField()

    class Meta(Total.Meta):
        db_table = "fractor_failure_total"
        constraints = [
            models.UniqueConstraint(
                name="fractor_failure_total_key",
                fields=["name", "queue", "error_category", "error_severity"],
            )
        ]

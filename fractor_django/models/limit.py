"""The tables of limits: their keys, the claims that they admitted, and the lines that wait."""

from django.db import models
from django.db.models import Q

from .fields import KeyField, partial_index
from .routing import EngineModel


class LimitState(EngineModel):
    """One key of a limit. Its row is the lock under which that key's work is admitted."""

    key = KeyField(primary_key=True)
    # Times are seconds since 1970. When the key's lines need a look: NULL if there are none.
    wake_at = models.FloatField(null=True)
    used_at = models.FloatField(db_default=0)
    failures_in_a_row = models.IntegerField(db_default=0)
    open_until = models.FloatField(db_default=0)
    # Until when a `RetryLater` holds the key's work back.
    held_until = models.FloatField(null=True)
    # The item that last took the key to keep until its end, and whether that is a dead letter.
    holder_id = models.BigIntegerField(null=True)
    stalled = models.BooleanField(null=True)
    # The starts in a rate's window at `counted_at`, and when they were last all counted.
    recent = models.IntegerField(null=True)
    counted_at = models.FloatField(null=True)
    recounted_at = models.FloatField(null=True)
    # Of a key of runs, by priority: the fair key that was last given a place.
    turns_json = models.TextField(null=True)

    class Meta(EngineModel.Meta):
        db_table = "fractor_limit"
        indexes = [
            partial_index("fractor_limit_wake", "wake_at", Q(wake_at__isnull=False)),
            partial_index("fractor_limit_tripped", "open_until", Q(open_until__gt=0)),
            partial_index("fractor_limit_stalled", "key", "stalled"),
        ]


class Line(EngineModel):
    """The held items with one number in `line`, which wait at `key`. That key's lock guards it."""

    key = KeyField()
    line = models.BigIntegerField()
    queue = KeyField()
    priority = models.SmallIntegerField()
    terms_json = models.TextField()
    # How many of its items take one place in a limit: the size of their batches.
    per_place = models.IntegerField()
    # When the line last got room, and the ids of the items that it has woken and may be ready.
    turn = models.FloatField()
    woken_json = models.TextField(null=True)

    class Meta(EngineModel.Meta):
        db_table = "fractor_line"
        indexes = [models.Index(name="fractor_line_turn", fields=["key", "priority", "turn"])]
        constraints = [models.UniqueConstraint(name="fractor_line_once", fields=["line", "key"])]


class Arrival(EngineModel):
    """A note, from a transaction without a key's lock, that the key needs a look."""

    key = KeyField()
    queue = KeyField()
    line = models.BigIntegerField()
    priority = models.SmallIntegerField()
    # Set where a line has come to wait at the key.
    terms_json = models.TextField(null=True)
    per_place = models.IntegerField()
    created_at = models.FloatField(null=True)

    class Meta(EngineModel.Meta):
        db_table = "fractor_arrival"
        indexes = [models.Index(name="fractor_arrival_line", fields=["line"])]


class Admission(EngineModel):
    """A claim that a limit let through.

    It uses the limit's concurrency only while that claim is running, so nothing can leak. It uses
    the limit's rate until `counts_until`.
    """

    key = KeyField()
    item_id = models.BigIntegerField()
    claim = models.IntegerField()
    counts_until = models.FloatField()
    ended = models.BooleanField(db_default=False)

    class Meta(EngineModel.Meta):
        db_table = "fractor_admission"
        indexes = [
            models.Index(name="fractor_admission_rate", fields=["key", "counts_until"]),
            partial_index("fractor_admission_open", "key item_id", "NOT ended"),
        ]


class Place(EngineModel):
    """A run's place in one key of its `Meta.limit`, which it has been granted or waits for."""

    run_id = models.BigIntegerField()
    key = KeyField()
    # How many runs may have the key at once.
    most = models.IntegerField()
    granted = models.BooleanField(db_default=False)
    # Whether the run has failed, and keeps this place in an ordered key.
    stalled = models.BooleanField(db_default=False)
    # The order of granting: the run's priority and time, or in an ordered key 0 and its id.
    priority = models.SmallIntegerField()
    rank = models.FloatField()
    due_at = models.FloatField()
    # The run's fair key. Empty if it has none, and in an ordered key.
    fair_key = KeyField(db_default="")

    class Meta(EngineModel.Meta):
        db_table = "fractor_place"
        indexes = [
            models.Index(name="fractor_place_of_run", fields=["run_id"]),
            partial_index("fractor_place_granted", "key", "granted"),
            partial_index("fractor_place_waiting", "key priority rank", "NOT granted"),
            partial_index("fractor_place_turns", "key priority fair_key rank", "NOT granted"),
            partial_index("fractor_place_stalled", "run_id", "stalled"),
        ]

"""Paused queues, and the supervisors that are at work."""

import json
from typing import Any

from django.db import models

from .fields import InstantField, KeyField
from .routing import EngineModel


class QueueState(EngineModel):
    """A queue that has been paused at some time."""

    name = KeyField(primary_key=True)
    paused = models.BooleanField(db_default=False)

    class Meta(EngineModel.Meta):
        db_table = "fractor_queue"

    def __str__(self) -> str:
        return str(self.name)


class SupervisorState(EngineModel):
    """A running `fractor_worker`. The row goes when it stops, or is found to be lost."""

    host = models.TextField()
    pid = models.IntegerField()
    # A file that the supervisor keeps locked, so that its death shows at once on its own host.
    # The column `lock_path` is left empty, to keep supervisors of 0.1.0 out: see migration 0002.
    lock_path = models.TextField(db_column="lock_file", db_default="")
    lease = models.FloatField()
    started_at = InstantField()
    heartbeat_at = InstantField()
    memory_bytes = models.BigIntegerField(db_default=0)
    # Set where the supervisor works one run only, as `Workflow.run()` does.
    only_run_id = models.BigIntegerField(null=True)
    pools_json = models.TextField()
    names_json = models.TextField()
    # By name: the limits that its code declares.
    limits_json = models.TextField(null=True)

    class Meta(EngineModel.Meta):
        db_table = "fractor_supervisor"

    def __str__(self) -> str:
        return f"{self.host}:{self.pid}"

    @property
    def pools(self) -> list[dict[str, Any]]:
        """The supervisor's pools. Each has `queues` (`None` for all), `processes` and `threads`."""
        pools: list[dict[str, Any]] = json.loads(self.pools_json)
        return pools

"""Parallel workers, durable jobs and workflows for Django. Importing this needs no settings."""

from importlib import import_module
from typing import TYPE_CHECKING

from .core.context import Context, LazyOutput, current_context
from .core.errors.classification import ErrorCategory, Severity, register_error
from .core.exceptions import (
    BusinessError,
    ContextError,
    DefinitionError,
    Interrupted,
    JobTimeout,
    PayloadError,
    ProcessCrashed,
    RemoteError,
    ReplayRefused,
    RetryLater,
    WorkerStartError,
    WorkflowFailed,
)
from .core.function import worker
from .core.log_entry import LogEntry
from .core.middleware import Middleware
from .core.policies.batch import Batch
from .core.policies.cron import Cron
from .core.policies.limit import Breaker, Limit
from .core.policies.retry import Retry
from .core.progress import Progress
from .core.queue import Queue
from .core.result import WorkResult
from .core.serialization.registration import register_type
from .core.steps import AlreadyFinished, EventTimeout, StepFailed
from .core.work import Priority, Work
from .core.worker import Worker
from .memory.aggregator import ResultAggregator
from .memory.reporting.monitor import PerformanceMonitor
from .memory.reporting.reporter import ErrorReporter
from .memory.server import ContinuousServer
from .memory.supervisor import Supervisor
from .memory.work_queue import WorkQueue
from .memory.worker_pool import WorkerPool
from .workflow.job import Job, job
from .workflow.states import ItemState, JobState, RunState
from .workflow.tolerate import Tolerate
from .workflow.workflow import Workflow

__all__ = [
    "AlreadyFinished",
    "Batch",
    "Breaker",
    "BusinessError",
    "Context",
    "ContextError",
    "ContinuousServer",
    "Cron",
    "DefinitionError",
    "ErrorCategory",
    "ErrorReporter",
    "EventTimeout",
    "Interrupted",
    "ItemState",
    "Job",
    "JobState",
    "JobTimeout",
    "LazyOutput",
    "Limit",
    "LogEntry",
    "Middleware",
    "PayloadError",
    "PerformanceMonitor",
    "Priority",
    "ProcessCrashed",
    "Progress",
    "Queue",
    "RemoteError",
    "ReplayRefused",
    "ResultAggregator",
    "Retry",
    "RetryLater",
    "RunState",
    "Severity",
    "StepFailed",
    "Supervisor",
    "Tolerate",
    "Work",
    "WorkQueue",
    "WorkResult",
    "Worker",
    "WorkerPool",
    "WorkerStartError",
    "Workflow",
    "WorkflowFailed",
    "current_context",
    "job",
    "register_error",
    "register_type",
    "worker",
]

if TYPE_CHECKING:
    from .models import Schedule as Schedule
else:

    def __getattr__(name: str) -> type:
        # A model needs settings, so `Schedule` is imported on demand and is not in `__all__`.
        if name != "Schedule":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(".models", __name__).Schedule

"""Parallel workers, durable jobs and workflows for Django. Importing this needs no settings."""

from .core.cron import Cron
from .core.errors import ErrorCategory, Severity, register_error
from .core.exceptions import (
    BusinessError,
    ContextError,
    DefinitionError,
    Interrupted,
    JobTimeout,
    PayloadError,
    ProcessCrashed,
    RemoteError,
    RetryLater,
    WorkerStartError,
    WorkflowFailed,
)
from .core.limit import Breaker, Limit
from .core.result import WorkResult
from .core.retry import Retry
from .core.work import Priority, Work
from .core.worker import Worker
from .memory.aggregator import ResultAggregator
from .memory.monitor import PerformanceMonitor
from .memory.reporter import ErrorReporter
from .memory.server import ContinuousServer
from .memory.supervisor import Supervisor
from .memory.work_queue import WorkQueue
from .memory.worker_pool import WorkerPool

__all__ = [
    "Breaker",
    "BusinessError",
    "ContextError",
    "ContinuousServer",
    "Cron",
    "DefinitionError",
    "ErrorCategory",
    "ErrorReporter",
    "Interrupted",
    "JobTimeout",
    "Limit",
    "PayloadError",
    "PerformanceMonitor",
    "Priority",
    "ProcessCrashed",
    "RemoteError",
    "ResultAggregator",
    "Retry",
    "RetryLater",
    "Severity",
    "Supervisor",
    "Work",
    "WorkQueue",
    "WorkResult",
    "Worker",
    "WorkerPool",
    "WorkerStartError",
    "WorkflowFailed",
    "register_error",
]

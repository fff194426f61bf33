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

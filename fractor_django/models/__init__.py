"""The engine's tables. Read them freely; change them only through their methods."""

from .failure import Failure
from .item import DeadLetter, WorkItem
from .limit import Admission, Arrival, LimitState, Line, Place
from .log import LogLine
from .metrics import AttemptFigure, FailureFigure
from .operations import QueueState, SupervisorState
from .page import Feed, Page
from .run import JobRun, WorkflowRun
from .schedule import Schedule
from .sections import ErrorGroup, Overview, WorkflowDefinition
from .step import Event, Step
from .submission import Submission

__all__ = [
    "Admission",
    "Arrival",
    "AttemptFigure",
    "DeadLetter",
    "ErrorGroup",
    "Event",
    "Failure",
    "FailureFigure",
    "Feed",
    "JobRun",
    "LimitState",
    "Line",
    "LogLine",
    "Overview",
    "Page",
    "Place",
    "QueueState",
    "Schedule",
    "Step",
    "Submission",
    "SupervisorState",
    "WorkItem",
    "WorkflowDefinition",
    "WorkflowRun",
]

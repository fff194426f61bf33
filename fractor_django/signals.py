"""Signals, sent after the commit by the process that made the change. Delivery is best effort.

The sender is the model class of the queue, run, job or item. `docs/reference.md`
lists the arguments.
"""

from django.dispatch import Signal

#: A queue was paused.
queue_paused = Signal()
#: A paused queue was resumed.
queue_resumed = Signal()

#: A run started.
run_started = Signal()
#: A run ended, in any state.
run_finished = Signal()
#: A run failed.
run_failed = Signal()
#: A finished run was reopened.
run_replayed = Signal()

#: A job of a run started.
job_started = Signal()
#: A job ended, in any state.
job_finished = Signal()
#: A job failed.
job_failed = Signal()

#: An attempt started. It is sent in the child process.
item_started = Signal()
#: A work item ended, in any state.
item_finished = Signal()
#: An attempt failed.
item_failed = Signal()
#: An attempt failed, and another will follow.
item_retried = Signal()
#: A work item became a dead letter.
item_dead = Signal()

#: Dead letters past a workflow's `dead_letter_max_size` were discarded.
dead_letters_dropped = Signal()

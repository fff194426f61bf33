"""Signals, sent after the commit by the process that made the change. Delivery is best effort.

The sender is the model class of the queue, run, job or item. `docs/queues.md`
lists the arguments.
"""

from django.dispatch import Signal

queue_paused = Signal()
queue_resumed = Signal()

run_started = Signal()
run_finished = Signal()
run_failed = Signal()
run_replayed = Signal()

job_started = Signal()
job_finished = Signal()
job_failed = Signal()

item_started = Signal()
item_finished = Signal()
item_failed = Signal()
item_retried = Signal()
item_dead = Signal()

dead_letters_dropped = Signal()

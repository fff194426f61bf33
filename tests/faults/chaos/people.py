"""An operator who meddles at random, and an application whose transactions hold locks."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from django.db import connection, transaction

from fractor_django import AlreadyFinished, Queue, ReplayRefused
from fractor_django.models import DeadLetter, Schedule, WorkflowRun, WorkItem
from tests.faults.audit import UNFINISHED
from tests.sample.workflows.chaos_features import ChaosDebounced, ChaosDebouncedRun, ChaosInOrder

from .fleet import a_while
from .loads import ORDERS, ROLLED_BACK


def _one_of(dice, rows):
    """One of the oldest or of the newest, or `None`."""
    found = list(rows.order_by(dice.choice(["id", "-id"]))[:10])
    return dice.choice(found) if found else None


def _unfinished_items():
    # A schedule's audit counts on each `StartSlot`, and most items are plain ones.
    items = WorkItem.objects.filter(state__in=UNFINISHED, name__startswith="sample.")
    return items.exclude(name__in=["sample.ChaosPlain", "sample.ChaosFair"])


def _unfinished_runs():
    return WorkflowRun.objects.filter(state__in=["pending", "running"])


class Operator:
    """Each action returns whether it found something to do."""

    def __init__(self, dice):
        self._dice = dice
        #: The ids of the root runs in which an undo was given up.
        self.forgiven = set()

    def actions(self):
        replays = [self.replay_all, self.replay_all, self.replay_one, self.replay_run]
        others = [self.discard, self.cancel_item, self.cancel_run, self.rerun, self.run_now]
        return [*replays, *others, self.pause_queue, self.pause_schedule]

    def replay_all(self):
        with suppress(ReplayRefused):
            return DeadLetter.objects.all().replay()

    def replay_one(self):
        with suppress(ReplayRefused):
            return (letter := _one_of(self._dice, DeadLetter.objects)) and letter.replay()

    def replay_run(self):
        with suppress(ReplayRefused):
            letter = _one_of(self._dice, DeadLetter.objects.filter(run__isnull=False))
            return letter and letter.run.replay()

    def discard(self):
        letter = _one_of(self._dice, DeadLetter.objects.exclude(name="sample.Ledger"))
        if letter and letter.kind.startswith("undo"):
            self.forgiven.add(letter.run.root_id or letter.run_id)
        return letter and letter.discard()

    def cancel_item(self):
        item = _one_of(self._dice, _unfinished_items())
        return item and item.cancel(kill=self._dice.random() < 0.3)

    def cancel_run(self):
        run = _one_of(self._dice, _unfinished_runs())
        return run and run.cancel(kill=self._dice.random() < 0.3)

    def rerun(self):
        roots = WorkflowRun.objects.filter(root=None)
        if self._dice.random() < 0.3:
            run = _one_of(self._dice, roots.filter(name="sample.ChaosPipeline"))
            jobs = ["epoch", "total"]
        else:
            # The rerun of an order that has succeeded would undo nothing first.
            stopped = roots.filter(name__in=ORDERS, state__in=["failed", "cancelled"])
            run = _one_of(self._dice, stopped)
            jobs = ["reserve", "pick", "parcel", "approve", "ship"]
        with suppress(ReplayRefused):
            return run and run.rerun_from(self._dice.choice(jobs))

    def run_now(self):
        item = _one_of(self._dice, WorkItem.objects.filter(state="scheduled"))
        return item and item.run_now()

    def pause_queue(self):
        return self._pause(Queue(self._dice.choice(["default", "bulk"])))

    def pause_schedule(self):
        return self._pause(Schedule.objects.get(name="skip"))

    def clear_up(self):
        """Replay every letter. Discard those of cancelled runs, which may hold an ordered key."""
        if self.replay_all():
            return True
        return DeadLetter.objects.exclude(kind__startswith="undo").discard()

    def _pause(self, what):
        what.pause()
        time.sleep(self._dice.uniform(0, 0.1))
        what.resume()
        return True


class LockHolder:
    """Makes one call in a transaction, and leaves that open for a while in another thread."""

    def __init__(self, dice):
        self._dice, self._thread, self._held = dice, ThreadPoolExecutor(1), None

    def hold_lock(self):
        self.let_go()
        dice = self._dice
        item, run = _one_of(dice, _unfinished_items()), _one_of(dice, _unfinished_runs())
        page, account = f"page {dice.randrange(2)}", f"turn {dice.randrange(3)}"
        twin = {"unique_key": page, "debounce": 0.05}
        cancels = [each.cancel for each in (item, run) if each]
        others = [
            DeadLetter.objects.all().replay,
            lambda: ChaosDebounced.enqueue((page, ROLLED_BACK), **twin),
            lambda: ChaosDebouncedRun(account=f"run {page}", number=ROLLED_BACK).enqueue(**twin),
            lambda: ChaosInOrder.enqueue((account, ROLLED_BACK)),
            lambda: Schedule.objects.get(name="allow").pause(),
            *(lambda each=each: each.send("number", ROLLED_BACK) for each in (item, run) if each),
        ]
        call = dice.choice(cancels * 2 + others)
        commits = call in cancels and dice.random() < 0.3
        self._held = self._thread.submit(self._hold, call, a_while(dice), commits)

    def let_go(self):
        """Wait for the transaction's end, and raise what it raised."""
        if self._held:
            self._held.result()

    def _hold(self, call, seconds, commits):
        try:
            with suppress(ReplayRefused, AlreadyFinished), transaction.atomic():
                call()
                time.sleep(seconds)
                transaction.set_rollback(not commits)
        finally:
            connection.close()

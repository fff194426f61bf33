"""The application's side of the chaos run: what it enqueues, and what it remembers of that."""

from collections import Counter
from contextlib import suppress
from itertools import count

from django.db import transaction

from fractor_django import AlreadyFinished, Cron
from fractor_django.models import Schedule, WorkItem
from tests.faults.audit import UNFINISHED
from tests.sample.workflows import chaos_features as work
from tests.sample.workflows.chaos import Ledger

ORDERS = ["sample.ChaosOrder", "sample.ChaosOrderInTurn"]
#: The number in each call whose transaction is rolled back.
ROLLED_BACK = -7
EVENTS = 4


class Loads:
    def __init__(self, dice, size):
        """`size` is how many plain items go with each fault."""
        self._dice, self._size, self._numbers = dice, size, count()
        self._unsent = []
        #: How many items each worker was given.
        self.enqueued = Counter()
        #: For each debounced account: the last call's number, and its item or run.
        self.last_calls = {}
        self.first_slots = {}

    def start_schedules(self):
        for overlap, target in [("allow", work.ChaosTick), ("wait", work.ChaosTick)]:
            self.schedule(overlap, target, f"tick {overlap}", overlap)
        self.schedule("skip", work.ChaosTick, "tick skip", "skip")
        self.schedule("limited", work.ChaosTickRun, {"account": "tick"}, "allow")

    def features(self):
        firsts = [self.orders, self.postings, self.listeners, self.debounced, self.ledger]
        return [*firsts, self.gathered, self.limited, self.pipeline]

    def plain(self):
        key = self._dice.choice([None, None, "a", "b", "c"])
        self.many(work.ChaosPlain, range(self._size), fair_key=key)

    def crowd(self, size=30):
        """One key's many items and, behind them in the same statement, another key's only one."""
        contest = next(self._numbers)
        self.many(work.ChaosFair, [(contest, "crowd")] * size + [(contest, "newcomer")])

    def ledger(self):
        Ledger(account=f"account {next(self._numbers)}", size=max(self._size // 10, 20)).enqueue()

    def pipeline(self):
        work.ChaosPipeline(account=f"pipe {next(self._numbers)}", size=100).enqueue()

    def orders(self):
        kind, flow = self._dice.choice([("any", work.ChaosOrder), ("turn", work.ChaosOrderInTurn)])
        tenant = f"{kind} {self._dice.randrange(3)}"
        for _ in range(2):
            run = flow(order=f"order {next(self._numbers)}", tenant=tenant).enqueue()
        with suppress(AlreadyFinished):
            run.send("approval")

    def postings(self):
        account = f"turn {self._dice.randrange(3)}"
        for _ in range(3):
            worker = self._dice.choice([work.ChaosInOrder, work.ChaosInOrderAtOnce])
            self.many(worker, [(account, next(self._numbers)) for _ in range(2)])

    def gathered(self):
        self.many(work.ChaosGathered, [("gathered", next(self._numbers)) for _ in range(30)])

    def limited(self):
        self.many(work.ChaosTurnstile, range(5))
        if not WorkItem.objects.filter(name="sample.ChaosMetered", state__in=UNFINISHED).exists():
            self.many(work.ChaosMetered, range(16))

    def listeners(self):
        item = work.chaos_listener.enqueue(f"ear {next(self._numbers)}", EVENTS)
        run = work.ChaosListening(account=f"ear {next(self._numbers)}", count=EVENTS).enqueue()
        self._unsent += [(each, list(range(EVENTS))) for each in (item, run)]

    def send(self):
        """Send each listener its next numbers, some of them twice. False once all are sent."""
        for target, numbers in self._unsent:
            for _ in range(min(self._dice.randint(1, 2), len(numbers))):
                number = numbers.pop(0)
                with suppress(AlreadyFinished):
                    for _ in range(self._dice.randint(1, 2)):
                        target.send("number", number, key=str(number))
        self._unsent = [each for each in self._unsent if each[1]]
        return bool(self._unsent)

    def debounced(self):
        page = f"page {self._dice.randrange(2)}"
        for _ in range(4):
            number = next(self._numbers)
            twin = {"unique_key": page, "debounce": self._dice.choice([0.001, 0.05])}
            item = work.ChaosDebounced.enqueue((page, number), max_delay=0.1, **twin)
            run = work.ChaosDebouncedRun(account=f"run {page}", number=number).enqueue(**twin)
            self.last_calls |= {page: (number, item), f"run {page}": (number, run)}

    def stop(self):
        while self.send():
            pass
        for schedule in Schedule.objects.filter(name__in=self.first_slots):
            schedule.pause()

    def schedule(self, name, target, input, overlap):
        cron = Cron("* * * * * *", input=input, overlap=overlap, catch_up=100_000)
        with transaction.atomic():
            self.first_slots[name] = Schedule.objects.set(name, target, cron).next_at

    def many(self, worker, inputs, **options):
        self.enqueued[f"sample.{worker.__name__}"] += worker.enqueue_many(inputs, **options)

import time

from fractor_django import Priority, Retry, Work, Worker


class Brief(Work):
    timeout = 0.1


class Urgent(Work):
    priority = Priority.CRITICAL


class Nap(Worker):
    name = "options.Nap"

    def process(self, work):
        time.sleep(work.input)
        return work.input


class Bounded(Nap):
    name = "options.Bounded"
    timeout = 0.1


class Retried(Worker):
    name = "options.Retried"
    retry = Retry(attempts=2, delay=0)

    def process(self, work):
        raise KeyError


class Paired(Worker[int, int]):
    batch = 2

    def process_batch(self, works):
        return [len(works)] * len(works)

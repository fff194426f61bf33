"""The same work as a class, a function and a workflow. It notes its begin and its end."""

from fractor_django import BusinessError, Limit, Worker, Workflow, job, worker
from tests.sample import trace
from tests.sample.middleware import tenant


def end(topic, n):
    """A negative number fails until the topic's gate is open."""
    if n < 0 and not trace.is_open(topic):
        raise BusinessError("Not yet.")
    trace.note(topic, ["end", n, tenant.get()])


@worker
def reindex(topic: str, n: int) -> None:
    trace.note(topic, ["begin", n, tenant.get()])
    end(topic, n)


@worker(
    fair_by=lambda call: str(call.n),
    limit=[
        Limit(lambda call: f"digit {call.n % 10}", ordered=True),
        Limit(lambda call: f"n {call.n}", concurrency=1),
    ],
)
def reindex_in_order(topic: str, n: int) -> None:
    reindex(topic, n)


class Reindex(Worker[tuple[str, int], None]):
    def process(self, work):
        reindex(*work.input)


class ReindexFlow(Workflow):
    topic: str
    n: int

    @job
    def begin(self, ctx) -> None:
        trace.note(self.topic, ["begin", self.n, tenant.get()])

    @job(needs=begin)
    def end(self, ctx) -> None:
        end(self.topic, self.n)

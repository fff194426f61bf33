"""The operations behind `Queue`: pause, measure, clear and list."""

from functools import partial

from django.db.models import Max

from fractor_django.conf import config
from fractor_django.models import WorkItem
from fractor_django.registry import registry
from fractor_django.store import queues
from fractor_django.store.backends.connect import database, transact
from fractor_django.store.items import cancel
from fractor_django.workflow.definition import Definition

from .placement import DEFAULT_QUEUE

PAGE = 2000


def set_paused(name: str, paused: bool) -> bool:
    return transact(lambda db: queues.set_paused(db, name, paused))


def paused_names() -> list[str]:
    return queues.paused_names(database())


def size(name: str, most: int | None) -> int:
    count = queues.backlogs(database(), [name], most)[name].size
    return count if most is None else min(count, most)


def latency(name: str) -> float:
    return queues.backlogs(database(), [name], most=0)[name].latency


def clear(name: str, shown: queues.Shown | None = None) -> int:
    # What is enqueued meanwhile stays, and so do the hooks of the runs that are cancelled here.
    count = transact(partial(cancel.cancel_unexpanded, queue=name, only=shown and shown.maps))
    newest = WorkItem.objects.aggregate(newest=Max("id"))["newest"] or 0
    while ids := queues.waiting_ids(database(), name, newest, PAGE, shown):
        count += transact(partial(cancel.cancel_waiting, item_ids=ids))
    return count


def workflows_on(name: str) -> list[type]:
    return [each.cls for each in registry.workflows.values() if name in _queues_of(each)]


def all_names() -> list[str]:
    names = {DEFAULT_QUEUE, *config().queues, *queues.names_in_use(database())}
    names.update(queue for pool in config().pools for queue in pool.served.names)
    names.update(spec.queue for spec in registry.specs.values() if spec.queue)
    names.update(each.queue for each in registry.workflows.values() if each.queue)
    return sorted(names)


def _queues_of(definition: Definition) -> set[str]:
    own = definition.queue or DEFAULT_QUEUE
    return {own, *(node.queue or own for node in definition.graph.nodes)}

"""How the graph that a run has stored differs from today's code."""

from collections.abc import Collection
from functools import lru_cache

from msgspec.structs import replace

from .definition import Definition
from .graph import Graph, Node, load_graph


def changed_options(stored: Node, definition: Definition) -> list[str]:
    """The options that decide when and over what a job runs, and which the run will not follow."""
    names = _todays_names(definition)
    today = definition.graph.by_name[names[stored.name]]
    source = stored.source and names.get(stored.source, stored.source)
    differs = {
        "needs=": {names.get(need, need) for need in stored.needs} != set(today.needs),
        "each=": (stored.each, source) != (today.each, today.source),
        "when= or parallel=": stored.serial != today.serial
        or (stored.planned != today.planned and stored.each == today.each),
    }
    return [option for option, changed in differs.items() if changed]


@lru_cache(maxsize=512)
def changed_refresh(graph_json: str, definition: Definition) -> tuple[Node, ...]:
    """The stored jobs that have gained or lost `refresh`, each with today's."""
    names, today = _todays_names(definition), definition.graph.by_name
    return tuple(
        replace(node, refresh=not node.refresh)
        for node in load_graph(graph_json).nodes
        if node.name in names and today[names[node.name]].refresh != node.refresh
    )


@lru_cache(maxsize=512)
def jobs_with_undo(graph_json: str, definition: Definition | None) -> frozenset[str]:
    """An undo binds a run if the run began with it or the code has it, so no deploy drops one."""
    names = _todays_names(definition) if definition else {}
    return frozenset(
        node.name
        for node in load_graph(graph_json).nodes
        if node.undo or (definition and names.get(node.name) in definition.undos)
    )


def with_nodes(graph: Graph, nodes: Collection[Node]) -> Graph:
    """A copy in which `nodes` take the place of the jobs of their names."""
    by_name = graph.by_name | {node.name: node for node in nodes}
    return Graph(tuple(by_name.values()), graph.hooks)


def _todays_names(definition: Definition) -> dict[str, str]:
    """What each job is called now, by every name that it has had."""
    specs = definition.specs.items()
    return {name: today for today, spec in specs for name in spec.job_names}

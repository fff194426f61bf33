"""The template's data for drawing a workflow's graph, bare or with the states of a run."""

from collections.abc import Mapping
from typing import Any

from django.utils.translation import gettext as _

from fractor_django.workflow.graph import Node, load_graph

from .layout import HEIGHT, WIDTH, lay_out

# How many characters fit in a box, and how many of them may come from late in a name.
_FITS, _TAIL = 19, 11


class Diagram:
    """A stored graph to draw. `rows` has a run's jobs by name, to show their states."""

    box_width, box_height = WIDTH, HEIGHT

    def __init__(self, graph_json: str, rows: Mapping[str, Any] | None = None) -> None:
        nodes = load_graph(graph_json).nodes
        self.layout = lay_out(graph_json)
        #: Whether any edge carries a map's elements one by one, and so is drawn dashed.
        self.streams = any(node.source for node in nodes)
        self.has_undos = any(node.undo for node in nodes)
        self.boxes: list[dict[str, Any]] = []
        names = short_names([node.name for node in nodes])
        for node in nodes:
            x, y = self.layout.corners[node.name]
            row = rows.get(node.name) if rows else None
            self.boxes.append(
                {
                    "node": node,
                    "name": names[node.name],
                    "x": x,
                    "y": y,
                    "traits": traits(node),
                    "row": row,
                }
            )


def short_names(names: list[str]) -> dict[str, str]:
    """Each name, cut to fit a box. One that starts like another keeps the part that differs."""
    short, ordered = {}, sorted(names)
    for at, name in enumerate(ordered):
        neighbours = ordered[max(0, at - 1) : at] + ordered[at + 1 : at + 2]
        shared = max((_shared_start(name, other) for other in neighbours), default=0)
        if len(name) <= _FITS:
            short[name] = name
        elif shared < _FITS - 1:
            short[name] = f"{name[: _FITS - 1]}…"
        else:
            start = min(shared - 3, len(name) - _TAIL)
            tail = name[start : start + _TAIL]
            short[name] = f"{name[: _FITS - _TAIL - 2]}…{tail}{'…' * (start + _TAIL < len(name))}"
    return short


def _shared_start(one: str, other: str) -> int:
    return next((at for at, char in enumerate(one) if other[at : at + 1] != char), len(one))


def traits(node: Node) -> str:
    """A caption that says what kind of job the node is, in the user's language."""
    words = (
        node.each and _("map"),
        node.serial and _("in order"),
        node.concurrency and _("%d at once") % node.concurrency,
        node.yields and _("yields"),
        node.child and _("child run"),
        node.batch and _("batches of %d") % node.batch,
        node.undo and _("has an undo"),
    )
    return " · ".join(word for word in words if word)

"""Draws a graph as Mermaid or Graphviz text. A dashed edge carries elements one by one."""

import json

from .graph import Graph, Node


def to_mermaid(graph: Graph) -> str:
    # Ids are prefixed because Mermaid reserves words such as "end".
    lines = ["flowchart TD"]
    for node in graph.nodes:
        opening, closing = ("[[", "]]") if node.each else ("[", "]")
        lines.append(f'    job_{node.name}{opening}"{_label(node)}"{closing}')
    lines += [
        f"    job_{need} {'-.->' if need == node.source else '-->'} job_{node.name}"
        for node in graph.nodes
        for need in node.needs
    ]
    return "\n".join(lines)


def to_dot(graph: Graph, title: str) -> str:
    lines = [f"digraph {_quoted(title)} {{"]
    for node in graph.nodes:
        shape = "box3d" if node.each else "box"
        lines.append(f"    {_quoted(node.name)} [label={_quoted(_label(node))}, shape={shape}];")
    lines += [
        f"    {_quoted(need)} -> {_quoted(node.name)}"
        f"{' [style=dashed]' if need == node.source else ''};"
        for node in graph.nodes
        for need in node.needs
    ]
    return "\n".join([*lines, "}"])


def _label(node: Node) -> str:
    words = ["map"] if node.each else []
    if node.serial:
        words.append("in order")
    if node.concurrency:
        words.append(f"{node.concurrency} at once")
    if node.undo:
        words.append("has an undo")
    if node.child:
        words.append(f"runs {node.child}")
    return f"{node.name} ({', '.join(words)})" if words else node.name


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)

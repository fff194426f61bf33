from argparse import ArgumentParser
from typing import Any

from fractor_django.management.lookup import stored_name
from fractor_django.management.reporting import ReportingCommand
from fractor_django.registry import registry


class Command(ReportingCommand):
    help = "Draws a workflow's graph as Mermaid or Graphviz text."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("name", help="A workflow's stored name, or its class's.")
        parser.add_argument("--format", choices=["mermaid", "dot"], default="mermaid")

    def handle(self, *args: Any, **options: Any) -> None:
        name = stored_name(options["name"], registry.workflows, "workflow")
        definition = registry.workflows[name]
        drawing = (
            definition.cls.to_dot() if options["format"] == "dot" else definition.cls.to_mermaid()
        )
        jobs = [
            {"name": node.name, "needs": node.needs, "map": bool(node.each), "child": node.child}
            for node in definition.graph.nodes
        ]
        self.report({"name": name, "jobs": jobs, "drawing": drawing}, drawing.splitlines())

"""The manual and the package both keep to the table of transitions."""

import re
from pathlib import Path

import fractor_django
from fractor_django.workflow.states import BlockReason, Transition

PACKAGE = Path(fractor_django.__file__).parent
MANUAL = (Path(__file__).parents[3] / "docs/architecture.md").read_text()
SECTION = MANUAL.partition("## The states of a work item")[2].partition("\n## ")[0]


def test_the_manuals_diagram_has_exactly_the_transitions_of_the_table():
    arrows = re.findall(r"^ +(\w+) --> (\w+):? ?(.*)$", SECTION, re.M)
    drawn = {(*states, name) for *states, label in arrows for name in label.split(", ")}
    assert drawn == {
        (source, target, transition.name)
        for transition in Transition.__members__.values()
        for source in transition.sources
        for target in transition.targets
    }
    # An enum makes a row with the states of an earlier one into an alias of that row.
    assert len(Transition.__members__) == len(Transition)


def test_the_manual_lists_each_reason_to_be_blocked():
    assert re.findall(r"^\| `(\w+)` \|", SECTION, re.M) == list(BlockReason)


def files_with(pattern):
    # A migration is frozen, so it cannot use the table.
    paths = [path for path in PACKAGE.rglob("*.py") if path.parent.name != "migrations"]
    return [path.name for path in paths if re.search(pattern, path.read_text())]


def test_one_file_inserts_items_and_no_statement_sets_their_state_by_hand():
    assert files_with(r"INSERT INTO fractor_item\b") == ["insert.py"]
    assert files_with(r"UPDATE fractor_item\b((?!WHERE)[\s\S])*?(SET|,)\s+state =") == []

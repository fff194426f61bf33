import os
import subprocess
import sys

import pytest
from django.conf import settings

from benchmarks.row import verdict
from benchmarks.table import ROWS


@pytest.mark.parametrize(
    ("name", "ours", "peer", "line"),
    [
        ("drain", 1500, 100, "met sqlite 15.00x huey, target at least 15"),
        ("drain", 1400, 100, "MISSED sqlite 14.00x huey, target at least 15"),
        ("chain", 1, 2, "met sqlite 2.00x huey, target at least 1"),
        ("chain", 2, 1, "MISSED sqlite 0.50x huey, target at least 1"),
        ("cpu", 1.2, None, "MISSED sqlite 1.20 x ideal, target at most 1.1"),
        ("ordered", 9000, None, "MISSED sqlite 9,000.00 jobs/s, target at least 10,000"),
        ("import", 6, 5, "met sqlite 1.20x the time of script, target at most 1.25"),
        ("import", 7, 5, "MISSED sqlite 1.40x the time of script, target at most 1.25"),
    ],
)
def test_a_rate_wins_by_being_higher_and_a_time_by_being_lower(name, ours, peer, line):
    row = ROWS[name]
    target = row.targets[0]
    medians = {target.ours: {row.unit: ours}, target.peer: {row.unit: peer}}
    assert verdict(row, target, medians).split() == line.split()


def test_a_rate_is_within_a_bound_by_the_time_that_it_stands_for():
    row = ROWS["save_model"]
    target = row.targets[-1]
    medians = {target.ours: {row.unit: 800}, target.peer: {row.unit: 1000}}
    assert "MISSED postgresql 1.25x the time of" in " ".join(verdict(row, target, medians).split())


@pytest.mark.slow
def test_our_side_of_the_race_runs_and_leaves_nothing_behind(tmp_path):
    options = "--ours --databases sqlite --rounds 1 --scale 0.01 --rows drain chain fan_out"
    command = [sys.executable, "-m", "benchmarks", *options.split(), "--directory", tmp_path]
    printed = subprocess.check_output(command, cwd=settings.BASE_DIR, text=True)
    assert printed.count("fractor  sqlite") == 3
    assert "FAILED" not in printed
    assert os.listdir(tmp_path) == []

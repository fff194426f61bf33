"""Lets jobs in any process leave notes for a test, and wait for its word, through files."""

import json
import os
import select
import time
from contextlib import contextmanager

from django.conf import settings


def _path(topic):
    folder = settings.DATA_DIR / "trace"
    folder.mkdir(exist_ok=True)
    return folder / str(topic)


def note(topic, value=None):
    # One small append is never interleaved with another.
    descriptor = os.open(_path(topic), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, json.dumps(value).encode() + b"\n")
    os.close(descriptor)


def notes(topic):
    path = _path(topic)
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def open_gate(topic):
    note(f"{topic}.gate")


def is_open(topic):
    return _path(f"{topic}.gate").exists()


def pass_gate(topic):
    while not is_open(topic):
        # Under libfaketime, time.sleep raises.
        select.select([], [], [], 0.005)


@contextmanager
def span(topic, value=None):
    """Notes [start, end, value], on a clock that all processes share."""
    start = time.monotonic()
    try:
        yield
    finally:
        note(topic, [start, time.monotonic(), value])


def most_at_once(topic):
    edges = sorted(edge for start, end, _ in notes(topic) for edge in ((start, 1), (end, -1)))
    running = most = 0
    for _, step in edges:
        running += step
        most = max(most, running)
    return most

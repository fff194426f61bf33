"""The messages that pass between the pool and a slot of a child.

A message to the child is prefixed with its length. One from the child ends with its slot's random
boundary, as in MIME: the pool can then split a thousand results with one call.
"""

import marshal
import os
import select
import struct
from collections.abc import Iterator
from typing import Any

# The kinds of message from the child. Each message is (kind, time, duration, body).
RESULT = 0
CHUNK_END = 1
READY = 2
START_FAILED = 3  # body: the traceback
CLOCK = 4  # body: whether the current task's timeout is running
RETIRE = 5  # the slot starts nothing more, and its process is to be replaced
NOTE = 6  # body: a piece of a note from the running task, its offset, and the note's length

# A message with so long a piece is written whole or not at all, even if a timeout interrupts it.
NOTE_PIECE = select.PIPE_BUF - 128

# A slot's number on the pipe that wakes the loop. So small a write is never interleaved.
WAKEUP = struct.Struct("<I")
# Later versions of `marshal` keep a table of repeated objects, which costs more than it saves here.
VERSION = 2
_LENGTH = struct.Struct("<Q")


def encode(message: Any) -> bytes:
    return marshal.dumps(message, VERSION)


def frame(data: bytes) -> list[memoryview]:
    """The pieces to write for an encoded message. They are not joined, as it may be large."""
    return [memoryview(_LENGTH.pack(len(data))), memoryview(data)]


def receive(inbox: int) -> Any:
    """The next message to the child; `None` when there will be no more."""
    header = _read(inbox, _LENGTH.size)
    return marshal.loads(_read(inbox, _LENGTH.unpack(header)[0])) if header else None


def _read(descriptor: int, size: int) -> memoryview:
    """Read `size` bytes without buffering, so that `poll` can tell whether more are waiting."""
    buffer, filled = memoryview(bytearray(size)), 0
    while filled < size and (count := os.readv(descriptor, [buffer[filled:]])):
        filled += count
    return buffer[:filled]


def take_messages(buffer: bytearray, boundary: bytes, searched: int) -> Iterator[Any]:
    """Remove and decode the whole messages in `buffer`. None ends in its first `searched` bytes."""
    end = buffer.rfind(boundary, max(searched - len(boundary), 0))
    if end < 0:
        return iter(())
    # `rsplit` is quicker than `split`, which builds a search table for each part.
    parts = bytes(memoryview(buffer)[:end]).rsplit(boundary)
    del buffer[: end + len(boundary)]
    return map(marshal.loads, parts)

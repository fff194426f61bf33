"""The messages that pass between the pool and a slot of a child.

A message to the child is prefixed with its length. One from the child ends with its slot's random
boundary, as in MIME: the pool can then split a thousand results with one call.
"""

import marshal
import os
import pickle
import select
import struct
from collections.abc import Iterator
from io import BufferedReader, RawIOBase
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


class Encoded:
    """A message to the child, in pieces. Large bytes in it are a piece, and are never copied."""

    def __init__(self, message: Any) -> None:
        self._pieces: list[memoryview] = []
        self.size = 0
        pickler = pickle.Pickler(self, pickle.HIGHEST_PROTOCOL)
        # A message has no cycles, so it needs no table of repeated objects.
        pickler.fast = True
        pickler.dump(message)

    def write(self, piece: bytes) -> None:
        self._pieces.append(memoryview(piece))
        self.size += len(piece)

    def framed(self) -> list[memoryview]:
        return [memoryview(_LENGTH.pack(self.size)), *self._pieces]


def receive(inbox: int) -> Any:
    """The next message to the child; `None` when there will be no more."""
    if not (header := _Next(inbox, _LENGTH.size).readall()):
        return None
    return pickle.load(BufferedReader(_Next(inbox, *_LENGTH.unpack(header))))


class _Next(RawIOBase):
    """The next `size` bytes of a pipe. It reads no further, so `poll` can tell if more wait."""

    def __init__(self, descriptor: int, size: int) -> None:
        self._descriptor, self._left = descriptor, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._left and os.readv(self._descriptor, [memoryview(buffer)[: self._left]])
        self._left -= count
        return count


def take_messages(buffer: bytearray, boundary: bytes, searched: int) -> Iterator[Any]:
    """Remove and decode the whole messages in `buffer`. None ends in its first `searched` bytes."""
    end = buffer.rfind(boundary, max(searched - len(boundary), 0))
    if end < 0:
        return iter(())
    # `rsplit` is quicker than `split`, which builds a search table for each part.
    parts = bytes(memoryview(buffer)[:end]).rsplit(boundary)
    del buffer[: end + len(boundary)]
    return map(marshal.loads, parts)

"""The frames that pass between the pool and a slot of a child."""

import marshal
import struct
from typing import Any

# From the child. Each frame is (kind, time, duration, body).
RESULT = 0
HELD = 1  # a result that counts only once the chunk ends well
CHUNK_END = 2  # body: whether the held results stand
READY = 3
START_FAILED = 4  # body: the traceback
CLOCK = 5  # body: whether the current task's timeout is running

LENGTH = struct.Struct("<Q")
# A slot's number on the pipe that wakes the loop. So small a write is never interleaved.
BELL = struct.Struct("<I")


def frame(message: Any) -> bytes:
    data = marshal.dumps(message)
    return LENGTH.pack(len(data)) + data


def take_frames(buffer: bytearray) -> list[Any]:
    """Remove the whole frames from the start of `buffer`, and return their messages."""
    messages = []
    start, size = 0, len(buffer)
    unpack, loads = LENGTH.unpack_from, marshal.loads
    while start + 8 <= size:
        end = start + 8 + unpack(buffer, start)[0]
        if end > size:
            break
        messages.append(loads(buffer[start + 8 : end]))
        start = end
    del buffer[:start]
    return messages

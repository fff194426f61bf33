"""The frames that pass between the pool and a slot of a child."""

import marshal
import struct
from collections.abc import Iterator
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
# Later versions keep a table of repeated objects, which costs more than it saves here.
_VERSION = 2


def frame(message: Any) -> bytes:
    data = marshal.dumps(message, _VERSION)
    return LENGTH.pack(len(data)) + data


def take_frames(buffer: bytearray) -> Iterator[Any]:
    """Yield the messages of the whole frames at the start of `buffer`, then remove them."""
    start, size = 0, len(buffer)
    # Slices of bytes are cheaper, but a long frame must not be copied at every read of a part.
    data = bytes(buffer) if size <= 1 << 17 else buffer
    unpack, loads = LENGTH.unpack_from, marshal.loads
    while start + 8 <= size:
        end = start + 8 + unpack(data, start)[0]
        if end > size:
            break
        yield loads(data[start + 8 : end])
        start = end
    del buffer[:start]

"""The output buffer, which spares memory and the database's lock while a job yields."""

from collections.abc import Callable, Iterable
from tempfile import SpooledTemporaryFile
from typing import Any, Self

from fractor_django.core.exceptions import PayloadError
from fractor_django.store.backends.connect import database
from fractor_django.store.items import attempts
from fractor_django.store.states.outcomes import Claim

_IN_MEMORY_BYTES = 4 * 2**20
# A write to the file costs more than a small value's encoding, so several share one.
_WRITE_CHARACTERS = 2**16


class OutputBuffer:
    """A temporary file of encoded values, which `store` turns into pages.

    No page is written before that, as the values may come from a query on the same connection.
    """

    def __init__(self, claim: Claim, encode: Callable[[Any], str]) -> None:
        self._claim, self._encode = claim, encode
        self._unwritten = list[str]()
        self._characters = 0
        #: The error from encoding a value, to tell it from one that the job raised.
        self.refusal: PayloadError | None = None

    def __enter__(self) -> Self:
        self._file = SpooledTemporaryFile(_IN_MEMORY_BYTES, "w+", encoding="utf-8", newline="\n")
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()

    def append(self, value: Any) -> None:
        try:
            text = self._encode(value)
        except PayloadError as error:
            self.refusal = error
            raise
        self._unwritten.append(text)
        self._characters += len(text) + 1
        if self._characters > _WRITE_CHARACTERS:
            self._write()

    def store(self, values: "Iterable[Any] | OutputBuffer") -> None:
        """Store `values`, or, given itself, what was appended."""
        if not isinstance(values, OutputBuffer):
            self._write()
            self._file.seek(0)
            self._file.truncate()
            for value in values:
                self.append(value)
        self._write()
        self._file.seek(0)
        attempts.write_pages(database(), self._claim, (line[:-1] for line in self._file))

    def _write(self) -> None:
        self._file.write("\n".join([*self._unwritten, ""]))
        self._unwritten, self._characters = [], 0

"""The values that one work item yielded, which its undo gets."""

from functools import cached_property

from .sequences import Decode, Pages, Yields, read_pages


class ItemYields(Yields):
    """A lazy sequence of what one succeeded item yielded."""

    def __init__(self, item_id: int, value: Decode) -> None:
        super().__init__(0, str, value)
        self._item_id = item_id

    @cached_property
    def _pages(self) -> Pages:
        return read_pages("item.id = ?", self._item_id)

"""Moving a progress bar on."""

from collections.abc import Iterator, Sequence
from typing import Any, TypeVar

T = TypeVar("T")


def counted(items: Sequence[T], bar: Any) -> Iterator[T]:
    """The items, each of which is a task of the bar, unless that is None."""
    if bar is None:
        yield from items
        return
    bar.total += len(items)
    for item in items:
        yield item
        bar.update()

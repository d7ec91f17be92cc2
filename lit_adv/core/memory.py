"""Going on in smaller pieces when the device's memory runs out."""

from collections.abc import Callable
from typing import TypeVar

from lit_adv.core.errors import is_out_of_memory

T = TypeVar("T")


def in_pieces(work: Callable[[slice], T], rows: int, size: int) -> list[T]:
    """`work` on successive slices of `size` rows. One that does not fit is done again at half the size.

    The last slice may reach past the end, so its length always tells how many rows may go through a network at once.
    """
    done, results = 0, []
    while done < rows:
        try:
            results.append(work(slice(done, done + size)))
            done += size
        except (RuntimeError, MemoryError) as error:
            if size == 1 or not is_out_of_memory(error):
                raise
            size //= 2
    return results

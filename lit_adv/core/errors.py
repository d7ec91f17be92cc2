"""The errors that the command line shows as one message, without a traceback."""

import difflib
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class InputError(ValueError):
    """A mistake in the user's settings or files. The command exits with status 2."""


class RunError(RuntimeError):
    """A run that could not finish, such as one that met a NaN. The command exits with status 1."""


class ModelError(RunError):
    """A user's model raised an error, which is the cause of this one."""

    @classmethod
    def of(cls, name: str, error: Exception) -> "ModelError":
        return cls(f"{name} failed with {type(error).__name__}: {first_line(error)}")


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known names, or nothing if none is near."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    near = difflib.get_close_matches(name.lower(), by_lowercase, n=3)
    return f" Did you mean {', '.join(by_lowercase[match] for match in near)}?" if near else ""


def some(names: Sequence[str], shown: int = 3) -> str:
    """The first few names, and how many more there are."""
    more = f" and {len(names) - shown} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + more


def first_line(error: BaseException) -> str:
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


def is_out_of_memory(error: BaseException) -> bool:
    """On a GPU or the CPU, where torch has no error type for it."""
    return isinstance(error, MemoryError) or "out of memory" in str(error) or "can't allocate memory" in str(error)


@contextmanager
def memory_advice() -> Iterator[None]:
    """Turn an out-of-memory error into one that says what to lower."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        # The finished frames hold the tensors that filled the device.
        traceback.clear_frames(error.__traceback__)
        raise RunError("The device ran out of memory. Lower --data.batch_size; finished images are kept.") from error

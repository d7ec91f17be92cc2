"""Ending the process as a signal's default would, but through `finally` blocks."""

from types import FrameType


def exit_on_signal(number: int, _: FrameType | None) -> None:
    raise SystemExit(128 + number)

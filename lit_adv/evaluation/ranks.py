"""Keeping the ranks in step when one of them fails."""

from collections.abc import Callable

import torch.distributed as dist

from lit_adv.core.errors import InputError, RunError, first_line
from lit_adv.core.waiting import patient_group


def share(error: BaseException | None) -> Exception | None:
    """Wait for all ranks, and return the first error that any of them met."""
    plain = error if error is None or isinstance(error, InputError | RunError) else RunError(first_line(error))
    errors: list[Exception | None] = [plain]
    if group := patient_group():
        errors *= dist.get_world_size()
        try:
            dist.all_gather_object(errors, plain, group)
        except RuntimeError:
            return plain or RunError("Another rank has died. The same command resumes the run.")
    return next((found for found in errors if found), None)


def together(work: Callable[[], object]) -> None:
    """Do some work on every rank; if it fails on one, it raises on all."""
    patient_group()
    try:
        work()
    except Exception as error:
        share(error)
        raise
    if failure := share(None):
        failure.from_another_rank = True  # type: ignore[attr-defined]
        raise failure

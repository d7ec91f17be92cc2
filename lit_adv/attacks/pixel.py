"""Attacks within a ball around the clean image."""

from typing import Literal

from lit_adv.attacks.base import Attack
from lit_adv.core.errors import InputError
from lit_adv.core.settings import setting
from lit_adv.engine.job import Job
from lit_adv.engine.spaces import Ball, L2Ball, LinfBall

DEFAULT_EPS = 16 / 255


class PixelAttack(Attack):
    """The base of attacks that stay within a ball around the clean image."""

    eps: float = setting(DEFAULT_EPS, "ε, the budget for images in [0, 1], such as 16/255; in l2, a radius.", low=0)
    norm: Literal["linf", "l2"] = setting("linf", "The norm of the budget.")

    def check(self) -> None:
        if self.norm == "l2" and self.eps == DEFAULT_EPS:
            raise InputError(
                "With norm l2, set eps to the L2 radius, such as 10. The default, 16/255, is an L∞ budget."
            )
        self.budget()

    def budget(self, random_start: bool = False) -> Ball:
        return (L2Ball if self.norm == "l2" else LinfBall)(self.eps, random_start)

    def per_pixel(self, distance: float, job: Job) -> float:
        """How far a typical pixel moves when the image moves by `distance` in the budget's norm."""
        return self.budget().per_element(distance, job.images)

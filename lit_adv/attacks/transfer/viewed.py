"""The recipe for the gradient that our three transfer attacks share."""

import math
from dataclasses import dataclass, replace
from typing import ClassVar

from torch import Tensor

from lit_adv.attacks.base import Attack
from lit_adv.core.settings import setting
from lit_adv.engine.estimators import Estimator, Mean, Smoothed
from lit_adv.engine.loop import Phase
from lit_adv.engine.pushed import PushedLogit
from lit_adv.engine.spaces import Space
from lit_adv.engine.transforms import Affine, Chain, Dim, Noise, Transform
from lit_adv.engine.updates import FallingMomentum, Momentum, Update
from lit_adv.models.anatomy import LAST_STAGE_DEPTH
from lit_adv.models.classifier import Classifier
from lit_adv.models.shaping import Shaping

#: The side of the images that the recipe was tuned on.
FULL_SIDE = 224
# A step through the VAE's decoder costs as much as dozens of views.
_LATENT_STEPS = 12


@dataclass(frozen=True)
class Plan:
    """How the passes are spent on images of one size."""

    #: How much of the views and the backward rules the images can bear: 1 at full size, and less below.
    strength: float
    white_box_steps: int
    views: int
    steps: int


class ViewedAttack(Attack):
    """The base of attacks that take a fresh view for each gradient, and set everything else from `passes`."""

    passes: int = setting(50, "The work per image and surrogate. A forward-only pass counts as half.", low=2)

    shaping: ClassVar[Shaping] = Shaping(branch_gain=2 / 3, softness=0.25, blur=0.7, fixed_attention=True)
    #: How much the classes that lie nearest are raised, beside lowering the label.
    rivals: ClassVar[float] = 0.7

    @property
    def searches_latent(self) -> bool:
        return False

    def pushed_layers(self, member: Classifier, images: Tensor) -> list[str]:
        """The push repays its forward pass only where there are no residual branches to damp."""
        anatomy = member.anatomy(images)
        return [] if self.targeted or anatomy.has_residuals else anatomy.spaced_stages()[-1:]

    def layers(self, images: Tensor) -> list[list[str]]:
        return [self.pushed_layers(member, images) for member in self.members]

    def white_box_steps(self, images: Tensor, strength: float) -> int:
        return 0

    def plan(self, images: Tensor) -> Plan:
        side = min(*images.shape[2:], *(min(member.traits(images).input_shape[1:]) for member in self.members))
        strength = min(side / FULL_SIDE, 1)
        white_box_steps = self.white_box_steps(images, strength)
        # A view costs a gradient pass, and a forward pass of the clean image as far as any tapped layer.
        cost = 1 + sum(map(bool, self.layers(images))) / len(self.members) * LAST_STAGE_DEPTH / 2
        # After a white-box search, half a pass judges the views' image against it.
        views = max(0, int((self.passes - white_box_steps - (white_box_steps > 1) / 2) / cost))
        if not views:
            return Plan(0, self.passes, 0, 0)
        steps = views // math.ceil(views / _LATENT_STEPS) if self.searches_latent else views
        return Plan(strength, white_box_steps, views, steps)

    @property
    def planned_steps(self) -> int:
        if self.task is None:
            return self.passes
        plan = self.plan(self.task.probe)
        return plan.white_box_steps + plan.steps

    def view(self, plan: Plan, noise: float) -> Transform:
        strength = plan.strength
        warp = Affine(shift=0.12 * strength, rotation=5 * strength, scale=0.28 * strength, shear=0)
        return Chain([Noise(noise * strength), Dim(1 - 0.6 * strength), warp])

    def update(self, plan: Plan, reach: float) -> Update:
        size = reach / math.sqrt(plan.steps)
        if self.searches_latent:
            return Momentum(size, 0.7)
        if self.targeted:
            # A target class needs fine detail, and so a short memory and small last steps.
            return FallingMomentum(min(4 * size, reach), plan.steps, 0.5)
        return Momentum(min(1.1 * size, reach))

    def phase(self, plan: Plan, space: Space, reach: float, noise: float) -> Phase:
        """`reach` is the budget's size in the space's own norm."""
        estimator: Estimator = Mean(plan.views // plan.steps)
        if plan.strength >= 0.5:
            estimator = Smoothed(estimator, 5, 2 / 3 if self.targeted else 0.5)
        shaping = replace(self.shaping, blur=self.shaping.blur * plan.strength)
        objective = PushedLogit(0.25 * plan.strength, shaping, self.rivals)
        view = self.view(plan, noise / 4 if self.targeted else noise)
        return Phase(plan.steps, space, objective, self.update(plan, reach), view, estimator)

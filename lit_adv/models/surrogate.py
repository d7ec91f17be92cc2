"""The models that an attack may look into, on their fast path, with every pass counted."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_adv.models.attention import MatrixAttention
from lit_adv.models.classifier import Classifier
from lit_adv.models.pooling import SelfAdjointPooling
from lit_adv.models.precision import GradientScale, Precision, gradient_dtype
from lit_adv.models.residuals import damp_branches
from lit_adv.models.shaping import Shaping
from lit_adv.models.taps import Edit, run_tapped

_TRUE_GRADIENT = Shaping()


@dataclass
class Cost:
    """Passes through the surrogate, summed over images and ensemble members."""

    passes: float = 0
    forward_passes: float = 0
    #: In full gradient passes: a forward-only pass is half, and a partial one its share of the model's work.
    work: float = 0
    seconds: float = 0


class Surrogate:
    """One classifier or an ensemble, set up for batches like `images`. An ensemble's logits are averaged."""

    def __init__(
        self, members: Sequence[Classifier], layers: Sequence[Sequence[str]], precision: Precision, images: Tensor
    ) -> None:
        self.members = members
        self.layers = layers
        self.precision = precision
        self.cost = Cost()
        dtype = gradient_dtype(precision, images)
        self.tuned = [
            member.tuned(images, dtype, taps, optional=precision == "auto")
            for member, taps in zip(members, layers, strict=True)
        ]
        self.surveys = [member.survey(images) for member in members]
        self.waypoints = [survey.waypoints() for survey in self.surveys]

    def gradient_dtype(self, images: Tensor) -> torch.dtype:
        return gradient_dtype(self.precision, images)

    def logits(self, images: Tensor, shaping: Shaping = _TRUE_GRADIENT) -> Tensor:
        return self._mean_logits(self._run(images, shaping, head=True, tap=False))

    def features(self, images: Tensor, shaping: Shaping = _TRUE_GRADIENT) -> list[Tensor]:
        """Each member's tapped features. The forward pass stops there."""
        return [found for outputs in self._run(images, shaping, head=False, tap=True) for found in outputs]

    def both(
        self, images: Tensor, edit: Edit | None = None, shaping: Shaping = _TRUE_GRADIENT
    ) -> tuple[Tensor, list[Tensor]]:
        members = self._run(images, shaping, head=True, tap=True, edit=edit)
        return self._mean_logits(members), [feature for outputs in members for feature in outputs[:-1]]

    def peek(self, images: Tensor) -> Tensor:
        """Predictions for display, which are no part of the attack's cost."""
        counted, self.cost = self.cost, Cost()
        predictions = self.logits(images).argmax(1)
        self.cost = counted
        return predictions

    @staticmethod
    def _mean_logits(members: list[list[Tensor]]) -> Tensor:
        return torch.stack([outputs[-1] for outputs in members]).mean(0)

    def _run(
        self, images: Tensor, shaping: Shaping, head: bool, tap: bool, edit: Edit | None = None
    ) -> list[list[Tensor]]:
        """For each member, its features and then its logits, as far as they are asked for."""
        results, first_tap = [], 0
        for member, tuned, layers, survey, waypoints in zip(
            self.members, self.tuned, self.layers, self.surveys, self.waypoints, strict=True
        ):
            if not head and not layers:
                continue
            scale, depth = GradientScale(tuned.dtype), survey.depth(layers)
            inputs = scale.enter(member.preprocess(images, shaping.shrink))
            inputs = inputs.to(dtype=tuned.dtype, memory_format=tuned.layout)
            attention = MatrixAttention() if member.has_attention and images.is_cpu else nullcontext()
            pooling = SelfAdjointPooling() if survey.has_average_pools and images.is_cpu else nullcontext()
            with attention, pooling, shaping.applied(tuned.network, inputs, waypoints):
                output, features = run_tapped(
                    tuned.network, inputs, layers if tap else (), images.dtype, head, edit and _shifted(edit, first_tap)
                )
            logits = [member.class_logits(output).to(images.dtype)] if head else []
            if shaping.branch_gain != 1:
                damp_branches(features + logits, inputs, shaping.branch_gain)
            # Edited features lie inside the network, where a caller may ask for their gradient.
            results.append(features + scale.leave(logits) if edit else scale.leave(features + logits))
            first_tap += len(layers)
            self._count(images, 1.0 if head else depth, depth, results[-1][-1].requires_grad)
        return results

    def _count(self, images: Tensor, reach: float, depth: float, backward: bool) -> None:
        # Images without a gradient mean that the backward pass ends at the tap.
        back = 0 if not backward else reach if images.requires_grad else reach - depth
        self.cost.passes += len(images) * backward
        self.cost.forward_passes += len(images) * (not backward)
        self.cost.work += len(images) * (reach + back) / 2


def _shifted(edit: Edit, first_tap: int) -> Edit:
    return lambda tap, features: edit(first_tap + tap, features)

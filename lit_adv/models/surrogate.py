"""The models that an attack may look into, on their fast path, with every pass counted."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_adv.core.draws import Draws
from lit_adv.core.errors import InputError
from lit_adv.core.host import seeded
from lit_adv.models.backends.plain import Backend
from lit_adv.models.classifier import Classifier
from lit_adv.models.graph import damp_branches
from lit_adv.models.precision import DTYPES, GradientScale, Precision, gradient_dtype
from lit_adv.models.shaping import Shaping
from lit_adv.models.taps import Edit
from lit_adv.models.traits import Offer, Randomness

_TRUE_GRADIENT = Shaping()


@dataclass
class Cost:
    """Passes through the surrogate, summed over images and ensemble members."""

    passes: float = 0
    forward_passes: float = 0
    #: In full gradient passes: a forward-only pass is half, and a partial one its share of the model's work.
    work: float = 0
    seconds: float = 0


class _Member:
    def __init__(
        self, model: Classifier, layers: Sequence[str], precision: Precision, images: Tensor, needs: Offer
    ) -> None:
        self.model, self.layers = model, layers
        traits = model.traits(images)
        self.is_random, self.needs_seed = model.is_random(images), traits.randomness is Randomness.SEEDED
        self.backend: Backend = traits.scoring
        self.depth, self.stages = 1.0, list[str]()
        if needs >= Offer.GRADIENTS:
            dtypes = [gradient_dtype(precision, images), *([images.dtype] if precision == "auto" else [])]
            self.backend = model.prepared(images, list(dict.fromkeys(dtypes)), layers)
            anatomy = model.anatomy(images)
            self.depth, self.stages = anatomy.depth(layers), anatomy.spaced_stages()
            if precision in ("bf16", "fp16") and self.backend.dtype != DTYPES[precision]:
                raise InputError(f"{model.name} does not keep its gradient in {precision}. Use --model.precision fp32.")


class Surrogate:
    """One classifier or an ensemble, set up for batches like `images`. An ensemble's logits are averaged."""

    def __init__(
        self,
        members: Sequence[Classifier],
        layers: Sequence[Sequence[str]],
        precision: Precision,
        images: Tensor,
        needs: Offer = Offer.GRADIENTS,
        seed: int = 0,
        default_layers: Callable[[], Sequence[Sequence[str]]] | None = None,
    ) -> None:
        self.members = members
        self.precision = precision
        self.seed = seed
        self.cost = Cost()
        self._images, self._needs, self._default_layers = images, needs, default_layers
        self._passes = 0
        self._tap(layers)

    def _tap(self, layers: Sequence[Sequence[str]]) -> None:
        self.layers = layers
        pairs = zip(self.members, layers, strict=True)
        self._members = [_Member(*pair, self.precision, self._images, self._needs) for pair in pairs]

    @property
    def backends(self) -> list[Backend]:
        return [member.backend for member in self._members]

    @property
    def is_random(self) -> bool:
        """Whether a model or its defence draws anew at every pass."""
        return any(member.is_random for member in self._members)

    def gradient_dtype(self, images: Tensor) -> torch.dtype:
        return gradient_dtype(self.precision, images)

    def restart(self) -> None:
        """Take up other images, whose draws do not depend on the passes that were made so far."""
        self._passes = 0

    def logits(self, images: Tensor, shaping: Shaping = _TRUE_GRADIENT) -> Tensor:
        return self._mean_logits(self._run(images, shaping, head=True, tap=False))

    def features(self, images: Tensor, shaping: Shaping = _TRUE_GRADIENT) -> list[Tensor]:
        """Each member's tapped features. The forward pass stops there."""
        self._require_layers()
        return [found for outputs in self._run(images, shaping, head=False, tap=True) for found in outputs]

    def both(
        self, images: Tensor, edit: Edit | None = None, shaping: Shaping = _TRUE_GRADIENT
    ) -> tuple[Tensor, list[Tensor]]:
        self._require_layers()
        members = self._run(images, shaping, head=True, tap=True, edit=edit)
        return self._mean_logits(members), [feature for outputs in members for feature in outputs[:-1]]

    def _require_layers(self) -> None:
        """An attack that named no layer, and asks for features after all, gets the default ones."""
        if not any(self.layers):
            if self._default_layers is None:
                raise InputError("The attack reads features, and names no layer.")
            self._tap(self._default_layers())

    def peek(self, images: Tensor) -> Tensor:
        """Predictions for display, which are no part of the attack's cost or of its draws."""
        counted, passes, self.cost = self.cost, self._passes, Cost()
        outputs = self.logits(images)
        self.cost, self._passes = counted, passes
        return outputs if outputs.ndim == 1 else outputs.argmax(1)

    @staticmethod
    def _mean_logits(members: list[list[Tensor]]) -> Tensor:
        logits = [outputs[-1] for outputs in members]
        return logits[0] if len(logits) == 1 else torch.stack(logits).mean(0)

    def _run(
        self, images: Tensor, shaping: Shaping, head: bool, tap: bool, edit: Edit | None = None
    ) -> list[list[Tensor]]:
        """For each member, its features and then its logits, as far as they are asked for."""
        results, first_tap = [], 0
        self._passes += 1
        draws = Draws.for_images(images, self.seed).at("model").at(self._passes) if self.is_random else None
        for member in self._members:
            if not head and not member.layers:
                continue
            scale, backend = GradientScale(member.backend.dtype), member.backend
            inputs = scale.enter(member.model.inputs(images, draws))
            rules = shaping.applied(backend.network, inputs, member.stages)
            with _drawing(draws if member.needs_seed else None):
                layers = member.layers if tap else ()
                outputs = backend.run(inputs, layers, head, edit and _shifted(edit, first_tap), rules)
            if shaping.branch_gain != 1:
                damp_branches(outputs, inputs, shaping.branch_gain)
            # Edited features lie inside the network, where a caller may ask for their gradient.
            results.append(outputs[:-1] + scale.leave(outputs[-1:]) if edit else scale.leave(outputs))
            first_tap += len(member.layers)
            self._count(images, 1.0 if head else member.depth, member.depth, results[-1][-1].requires_grad)
        return results

    def _count(self, images: Tensor, reach: float, depth: float, backward: bool) -> None:
        # Images without a gradient mean that the backward pass ends at the tap.
        back = 0 if not backward else reach if images.requires_grad else reach - depth
        self.cost.passes += len(images) * backward
        self.cost.forward_passes += len(images) * (not backward)
        self.cost.work += len(images) * (reach + back) / 2


def _drawing(draws: Draws | None) -> AbstractContextManager[None]:
    return nullcontext() if draws is None else seeded(int(draws.keys.sum()), draws.keys.device)


def _shifted(edit: Edit, first_tap: int) -> Edit:
    return lambda tap, features: edit(first_tap + tap, features)

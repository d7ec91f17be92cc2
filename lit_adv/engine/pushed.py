"""The objective of our own attacks."""

from functools import partial

from torch import Tensor

from lit_adv.core.draws import Draws
from lit_adv.core.per_image import broadcast, l2_norm, unit_l2
from lit_adv.engine.objectives import Objective, View, class_loss, soft_best_other
from lit_adv.models.shaping import Shaping


class PushedLogit(Objective):
    """The logit loss, with a push on a layer's features away from the clean image's in the same view.

    The push has `push` times the length of the logit's gradient at that layer, so it needs no weight per model.
    With `rivals`, an untargeted attack also raises that share of the other logits' soft maximum.
    """

    reads_features = True
    stateless = True

    def __init__(self, push: float = 0.25, shaping: Shaping | None = None, rivals: float = 0.0) -> None:
        self.push = push
        self.shaping = shaping
        self.rivals = rivals

    def __call__(self, images: Tensor, view: View, draws: Draws) -> Tensor:
        surrogate, shaping = self.job.surrogate, self.shaping or Shaping()
        if not any(surrogate.layers):
            return self._loss(surrogate.logits(view(images), shaping))
        clean = surrogate.features(view(self.job.images), shaping)

        def edit(tap: int, features: Tensor) -> Tensor:
            features.register_hook(partial(self._pushed, unit_l2(features.detach() - clean[tap])))
            return features

        return self._loss(surrogate.both(view(images), edit, shaping)[0])

    def _loss(self, logits: Tensor) -> Tensor:
        loss = class_loss(logits, self.job, "logit")
        if self.rivals and self.job.target_classes is None:
            return loss.add(soft_best_other(logits, self.job.classes), alpha=self.rivals)
        return loss

    def _pushed(self, direction: Tensor, gradient: Tensor) -> Tensor:
        return gradient.addcmul(direction, broadcast(l2_norm(gradient), direction), value=self.push)

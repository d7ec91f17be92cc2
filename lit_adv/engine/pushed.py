"""The objective of our own attacks."""

from functools import partial

from torch import Tensor

from lit_adv.core.draws import Draws
from lit_adv.core.per_image import broadcast, l2_norm, unit_l2
from lit_adv.engine.objectives import Objective, View, class_loss
from lit_adv.models.shaping import Shaping


class PushedLogit(Objective):
    """The logit loss, with a push on a layer's features away from the clean image's in the same view.

    The push has `push` times the length of the logit's gradient at that layer, so it needs no weight per model.
    """

    reads_features = True
    stateless = True

    def __init__(self, push: float = 0.25, shaping: Shaping | None = None) -> None:
        self.push = push
        self.shaping = shaping

    def __call__(self, images: Tensor, view: View, draws: Draws) -> Tensor:
        surrogate, shaping = self.job.surrogate, self.shaping or Shaping()
        if not any(surrogate.layers):
            return class_loss(surrogate.logits(view(images), shaping), self.job, "logit")
        clean = surrogate.features(view(self.job.images), shaping)

        def edit(tap: int, features: Tensor) -> Tensor:
            features.register_hook(partial(self._pushed, unit_l2(features.detach() - clean[tap])))
            return features

        return class_loss(surrogate.both(view(images), edit, shaping)[0], self.job, "logit")

    def _pushed(self, direction: Tensor, gradient: Tensor) -> Tensor:
        return gradient.addcmul(direction, broadcast(l2_norm(gradient), direction), value=self.push)

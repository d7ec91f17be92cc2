"""CFM's objective, which mixes other images' clean features into the forward pass."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from lit_adv.core.draws import Draws
from lit_adv.core.errors import InputError
from lit_adv.core.host import seeded
from lit_adv.engine.job import Job
from lit_adv.engine.objectives import Loss, Objective, View, class_loss
from lit_adv.models.backends.plain import Backend
from lit_adv.models.classifier import Classifier
from lit_adv.models.modules import Network
from lit_adv.models.shaping import Shaping

#: From a layer's output as images × positions × channels to what the network gets in its place.
Mixing = Callable[[Tensor], Tensor]


class FeatureMixup(Objective):
    """The class loss, where each layer with some `probability` takes up to `share` of a pool image's features."""

    def __init__(self, pool: Tensor, probability: float = 0.1, share: float = 0.75, loss: Loss = "logit") -> None:
        self.pool = pool
        self.probability = probability
        self.share = share
        self.loss = loss

    def start(self, job: Job) -> None:
        super().start(job)
        self.clean = [self._features(*pair) for pair in zip(job.surrogate.members, job.surrogate.backends, strict=True)]

    def _features(self, model: Classifier, backend: Backend) -> list[Tensor]:
        """The pool's, for each mixed layer. They serve the whole batch, and so count towards no image's work."""
        found: list[list[Tensor]] = []

        def keep(features: Tensor) -> Tensor:
            found[-1].append(features.detach().clone())
            return features

        for image in self.pool.split(1):
            found.append([])
            with torch.enable_grad(), seeded(0, image.device):
                inputs = model.inputs(image.clone().requires_grad_())
                backend.run(inputs, inside=_mixed(backend.network, inputs, keep))
        if not found[0]:
            raise InputError(f"CFM found no linear layer or late convolution to mix in {model.name}.")
        return [torch.cat(layer) for layer in zip(*found, strict=True)]

    def __call__(self, images: Tensor, view: View, draws: Draws) -> Tensor:
        mixings = (self._mixing(layers, draws.at(number)) for number, layers in enumerate(self.clean))
        return class_loss(self.job.surrogate.logits(view(images), _Mixed(mixings=mixings)), self.job, self.loss)

    def _mixing(self, layers: list[Tensor], draws: Draws) -> Mixing:
        widths = [layer.shape[2] for layer in layers]
        chosen, partners = (
            draws.chance(self.probability, len(layers), 1, 1),
            draws.integers(len(self.pool), len(layers)),
        )
        shares = draws.uniform(1, sum(widths), high=self.share).split(widths, 2)
        turns = zip(layers, chosen.unbind(1), partners.unbind(1), shares, strict=True)

        def mix(features: Tensor) -> Tensor:
            clean, is_chosen, partner, share = next(turns)
            return features.lerp(clean[partner.to(clean.device)], (share * is_chosen).to(features))

        return mix


@dataclass(frozen=True)
class _Mixed(Shaping):
    #: One for each member, in their order.
    mixings: Iterator[Mixing] = field(kw_only=True)

    @contextmanager
    def applied(self, network: Network, inputs: Tensor, stages: Sequence[str]) -> Iterator[None]:
        with _mixed(network, inputs, next(self.mixings)):
            yield


@contextmanager
def _mixed(network: Network, inputs: Tensor, mix: Mixing) -> Iterator[None]:
    """Mix each linear layer, and each convolution whose output has at most a quarter of the input's height."""

    def after(layer: nn.Module, _args: object, output: Tensor) -> Tensor:
        is_map = isinstance(layer, nn.Conv2d)
        if not output.requires_grad or (is_map and 4 * output.shape[2] > inputs.shape[2]):
            return output
        features = output.movedim(1 if is_map else -1, -1)
        mixed = mix(features.reshape(len(inputs), -1, features.shape[-1])).view(features.shape)
        # In the layer's own memory layout, which a later `view` may rely on.
        return torch.empty_like(output).copy_(mixed.movedim(-1, 1 if is_map else -1))

    with ExitStack() as hooks:
        for layer in network.modules() if isinstance(network, nn.Module) else ():
            if isinstance(layer, nn.Conv2d | nn.Linear):
                hooks.enter_context(layer.register_forward_hook(after))
        yield

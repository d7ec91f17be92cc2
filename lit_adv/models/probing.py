"""What a probe image shows about a network's numbers. Each is measured once, at the network's own input size."""

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from lit_adv.core.host import seeded
from lit_adv.core.per_image import unit_l2
from lit_adv.core.pixels import probe_images
from lit_adv.models.backends.plain import Backend
from lit_adv.models.classifier import Classifier
from lit_adv.models.precision import full_precision

_NOISE = 8 / 255


def outlier_share(model: Classifier, layer: str, images: Tensor) -> float:
    """The share of a layer's energy that lies in the strongest hundredth of its channels."""

    def measure(backend: Backend, probe: Tensor) -> Tensor:
        with torch.no_grad():
            (features,) = backend.run(model.preprocessing(probe), [layer], head=False)
        energy = features.reshape(features.shape[1], -1).square().sum(1)
        return energy.topk(len(energy) // 100).values.sum() / energy.sum()

    return _measured(model, ("outliers", layer), images, measure)


def gradient_steadiness(model: Classifier, images: Tensor) -> float:
    """The cosine between the top logit's gradients with and without noise of ±8/255. It is 1 for a linear model."""

    def measure(backend: Backend, probe: Tensor) -> Tensor:
        noise = torch.randn(probe.shape, generator=torch.Generator().manual_seed(0)).sign().to(probe)
        with torch.enable_grad():
            pair = torch.cat([probe, probe + _NOISE * noise]).requires_grad_()
            logits = backend.run(model.preprocessing(pair))[-1]
            (gradients,) = torch.autograd.grad(logits[:, int(logits[0].argmax())].sum(), pair)
        # Where the probe lies on level ground, nothing has turned.
        return unit_l2(gradients).prod(0).sum().where(gradients.any(), 1)

    return _measured(model, "steadiness", images, measure)


def _measured(model: Classifier, name: Hashable, images: Tensor, measure: Callable[[Backend, Tensor], Tensor]) -> float:
    with model.in_use(), full_precision(images.device), seeded(0, images.device):
        traits = model.traits(images)
        shape = (images.shape[1], *traits.input_shape[1:])
        return model.remember(
            (name, shape), lambda: float(measure(traits.plain, probe_images(shape, images.device, 1).to(images.dtype)))
        )

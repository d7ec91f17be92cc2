"""How a network's gradient behaves, measured once on a probe image of the network's own input size."""

import torch
from torch import Tensor

from lit_adv.core.host import seeded
from lit_adv.core.per_image import unit_l2
from lit_adv.core.pixels import probe_images
from lit_adv.models.classifier import Classifier
from lit_adv.models.precision import full_precision

_NOISE = 8 / 255


def gradient_steadiness(model: Classifier, images: Tensor) -> float:
    """The cosine between the top logit's gradients with and without noise of ±8/255. It is 1 for a linear model."""

    def measure() -> float:
        probe = probe_images(shape, images.device, 1).to(images.dtype)
        noise = torch.randn(probe.shape, generator=torch.Generator().manual_seed(0)).sign().to(probe)
        with torch.enable_grad():
            pair = torch.cat([probe, probe + _NOISE * noise]).requires_grad_()
            logits = traits.plain.run(model.preprocessing(pair))[-1]
            (gradients,) = torch.autograd.grad(logits[:, int(logits[0].argmax())].sum(), pair)
        # Where the probe lies on level ground, nothing has turned.
        return float(unit_l2(gradients).prod(0).sum().where(gradients.any(), 1))

    with model.in_use(), full_precision(images.device), seeded(0, images.device):
        traits = model.traits(images)
        shape = (images.shape[1], *traits.input_shape[1:])
        return model.remember(("steadiness", shape), measure)

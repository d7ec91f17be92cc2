"""TRAP and the latent attack as plain fp32 loops: the baselines for attacks that no peer has."""

from typing import Any

import torch
from kornia.augmentation import RandomAffine
from torch import Tensor, nn
from torch.nn import functional as F


def trap(model: nn.Module, layer: nn.Module, images: Tensor, labels: Tensor, steps: int, baseline_steps: int) -> Tensor:
    eps, warp = 16 / 255, RandomAffine(90, (0.1, 0.1), (0.5, 1.5, 0.5, 1.5), torch.tensor([[-30.0, 30.0]] * 2), p=0.9)
    caught: list[Tensor] = []
    hook = layer.register_forward_hook(lambda _module, _args, output: caught.append(output.flatten(1)))

    def forward(inputs: Tensor) -> tuple[Tensor, Tensor]:
        return model(inputs), caught.pop()

    with torch.no_grad():
        _, clean = forward(images)
    guide = None
    for count in (baseline_steps, steps - baseline_steps):
        adversarial, velocity = images.clone(), torch.zeros_like(images)
        for _ in range(count):
            logits, features = forward(warp(adversarial.requires_grad_()))
            if guide is None:
                loss = F.cross_entropy(logits, labels)
            else:
                shift = features - clean
                loss = (F.cosine_similarity(shift, guide) + 0.8 * shift.norm(dim=1) / guide.norm(dim=1)).sum()
                guide = 0.8 * guide + 0.2 * shift.detach()
            (gradient,) = torch.autograd.grad(loss, adversarial)
            velocity = velocity + gradient / gradient.abs().mean((1, 2, 3), keepdim=True)
            moved = adversarial.detach() + eps / count * velocity.sign()
            adversarial = moved.clamp(images - eps, images + eps).clamp(0, 1)
        if guide is None:
            with torch.no_grad():
                guide = forward(adversarial)[1] - clean
    hook.remove()
    return adversarial


def latent_magic(model: nn.Module, vae: Any, images: Tensor, labels: Tensor, steps: int) -> Tensor:
    scaling = vae.config.scaling_factor

    def decode(latent: Tensor) -> Tensor:
        return ((vae.decode(latent / scaling).sample + 1) / 2).clamp(0, 1)

    with torch.no_grad():
        latent = vae.encode(2 * images - 1).latent_dist.mode() * scaling
    optimiser = torch.optim.AdamW([latent.requires_grad_()], lr=5e-3, maximize=True)
    for _ in range(steps):
        (latent.grad,) = torch.autograd.grad(F.cross_entropy(model(decode(latent)), labels), latent)
        optimiser.step()
    with torch.no_grad():
        return decode(latent)

"""The objectives of PNA, TGR and ATT, which change a transformer's backward pass and leave out patches."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_adv.core.draws import Draws
from lit_adv.core.geometry import choose, resized
from lit_adv.core.per_image import broadcast, safe_divisor
from lit_adv.engine.job import Job
from lit_adv.engine.objectives import Loss, Objective, View, class_loss
from lit_adv.models.tokens import Block, BlockShaping


@dataclass(frozen=True)
class TokenRules:
    """The defaults give the true gradient.

    Args:
        attention: Scales the gradient of the attention's scores.
        qkv: Scales the gradient of the queries, keys and values.
        mlp: Scales the gradient of the MLP's output.
        extremes: Scales the largest and the smallest entry of each channel or head once more.
        adaptation: How much `extremes` rises where the gradient's spread falls from the block after.
        attending: The share of the blocks, from the first on, whose scores pass any gradient.
    """

    attention: float = 1.0
    qkv: float = 1.0
    mlp: float = 1.0
    extremes: float = 1.0
    adaptation: float = 0.0
    attending: float = 1.0

    def hook(self, blocks: list[Block], inputs: Tensor) -> None:
        scores, mlp, *qkv = (_Damping(self, len(inputs)) for _ in range(2 + max(len(each.qkv) for each in blocks)))
        for number, block in enumerate(blocks):
            attends = number < round(self.attending * len(blocks))
            block.scores.register_hook(partial(scores.of_scores, self.attention * attends))
            for damping, projected in zip(qkv, block.qkv, strict=False):
                projected.register_hook(partial(damping.of_tokens, self.qkv))
            if block.mlp is not None:
                block.mlp.register_hook(partial(mlp.of_tokens, self.mlp))


class _Damping:
    """One kind of tensor through one backward pass. An image's windows, if it has any, are successive rows."""

    def __init__(self, rules: TokenRules, images: int) -> None:
        self.rules, self.images = rules, images
        self.spread: Tensor | None = None

    def of_tokens(self, gain: float, gradient: Tensor) -> Tensor:
        tokens = gain * gradient.reshape(self.images, -1, gradient.shape[-1])
        if self.rules.extremes != 1:
            factor, places = self._factor(tokens), torch.arange(tokens.shape[1], device=tokens.device)[:, None]
            for extreme in (tokens.argmax(1, keepdim=True), tokens.argmin(1, keepdim=True)):
                tokens = tokens * torch.where(places == extreme, factor, 1)
        return self._noted(tokens).view(gradient.shape)

    def of_scores(self, gain: float, gradient: Tensor) -> Tensor:
        """An extreme entry takes its whole row and column with it."""
        heads = gain * gradient.reshape(self.images, -1, *gradient.shape[-2:])
        if self.rules.extremes != 1:
            factor, flat = self._factor(heads), heads.flatten(2)
            rows, columns = (torch.arange(side, device=heads.device) for side in heads.shape[2:])
            for extreme in (flat.argmax(2)[..., None, None], flat.argmin(2)[..., None, None]):
                heads = heads * torch.where(rows[:, None] == extreme // len(columns), factor, 1)
                heads = heads * torch.where(columns == extreme % len(columns), factor, 1)
        return self._noted(heads).view(gradient.shape)

    def _factor(self, gradient: Tensor) -> Tensor:
        factor = gradient.new_full((self.images,), self.rules.extremes)
        if self.spread is not None:
            fall = (1 - _spread(gradient) / safe_divisor(self.spread)) * (self.spread != 0)
            factor = (factor + self.rules.adaptation * fall).clamp(0, 1).to(gradient.dtype)
        return broadcast(factor, gradient)

    def _noted(self, gradient: Tensor) -> Tensor:
        self.spread = _spread(gradient) if self.rules.adaptation else None
        return gradient


def _spread(gradient: Tensor) -> Tensor:
    return gradient.flatten(1).to(torch.promote_types(gradient.dtype, torch.float32)).std(1)


class TokenGradient(Objective):
    """The class loss, with a backward pass under `rules`."""

    stateless = True

    def __init__(self, rules: TokenRules, loss: Loss = "ce") -> None:
        self.rules = rules
        self.loss = loss

    def kept_patches(self, draws: Draws) -> Tensor | None:
        """N×1×rows×columns: the patches in which this step's pass sees the perturbation. None stands for all."""
        return None

    def __call__(self, images: Tensor, view: View, draws: Draws) -> Tensor:
        if (kept := self.kept_patches(draws)) is not None:
            images = choose(F.interpolate(kept.to(images.dtype), images.shape[2:]), images, self.job.images)
        logits = self.job.surrogate.logits(view(images), BlockShaping(visit=self.rules.hook))
        return class_loss(logits, self.job, self.loss)


class PatchOut(TokenGradient):
    """Each step keeps the perturbation in a random share of a grid of `patches` a side."""

    def __init__(self, rules: TokenRules, patches: int = 14, keep: float = 130 / 196, loss: Loss = "ce") -> None:
        super().__init__(rules, loss)
        self.patches = patches
        self.keep = keep

    def kept_patches(self, draws: Draws) -> Tensor:
        kept = draws.uniform(self.patches**2).argsort(1) < max(1, round(self.keep * self.patches**2))
        return kept.view(-1, 1, self.patches, self.patches)


class PacedPatchOut(TokenGradient):
    """ATT's: a patch's chance to be kept falls over `steps` from 0.99 to 0.4, or to 0.8 for the most important."""

    stateless = False

    def __init__(self, rules: TokenRules, steps: int, patches: int = 14, loss: Loss = "ce") -> None:
        super().__init__(rules, loss)
        self.steps = steps
        self.patches = patches

    def start(self, job: Job) -> None:
        super().start(job)
        importance = F.adaptive_avg_pool2d(self._importance(job), self.patches)
        importance = importance - importance.amin((2, 3), keepdim=True)
        last = 0.4 + 0.4 * importance / safe_divisor(importance.amax((2, 3), keepdim=True))
        self.fall = (0.99 - last) / self.steps
        self.chance = 0.99 - self.fall

    def _importance(self, job: Job) -> Tensor:
        """Features times the gradient of the logits' sum, after the last block but one, as a map over the image."""
        streams: list[Tensor] = []
        shapes: list[torch.Size] = []

        def visit(blocks: list[Block], inputs: Tensor) -> None:
            self.rules.hook(blocks, inputs)
            ends = [end for each in blocks if (end := each.mlp if each.output is None else each.output) is not None]
            streams.append(ends[-2:][0])
            shapes.append(inputs.shape)

        with torch.enable_grad():
            logits = job.surrogate.logits(job.images.detach().requires_grad_(), BlockShaping(visit=visit))
            gradients = torch.autograd.grad(logits.sum(), streams)
        maps = (
            _on_grid((stream.detach().to(job.images) * gradient.to(job.images)).sum(-1), shape)
            for stream, gradient, shape in zip(streams, gradients, shapes, strict=True)
        )
        return torch.stack([resized(each, job.images.shape[2:]) for each in maps]).sum(0)

    def kept_patches(self, draws: Draws) -> Tensor:
        return draws.uniform(1, self.patches, self.patches) < self.chance

    def advance(self, images: Tensor) -> None:
        self.chance -= self.fall


def _on_grid(values: Tensor, input_shape: Sequence[int]) -> Tensor:
    """From a value per token to the grid of patches, without the class tokens that come first."""
    images, _, height, width = input_shape
    values = values.reshape(images, -1)
    rows = max(1, math.isqrt(values.shape[1] * height // width))
    columns = max(1, min(round(rows * width / height), values.shape[1] // rows))
    return values[:, -rows * columns :].view(images, 1, rows, columns)

"""An attack that needs only the model's answers."""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from lit_adv.attacks.query.square import first_shift, redrawn, side_at
from lit_adv.core.per_image import broadcast, unit_l2
from lit_adv.engine.job import Job
from lit_adv.engine.spaces import Ball, LinfBall, add_levels

# Broken images leave after so many tries.
_PHASE = 50
# The share of the image that the first squares cover.
_SHARE = 0.3


@dataclass
class _Rays:
    """One ray from each clean image."""

    #: Its direction, with the length eps.
    shift: Tensor
    #: In units of eps: where the answer is wrong, or else how far it is still right.
    radius: Tensor
    crossed: Tensor
    #: Whether the next try only moves inwards, and by what share of the radius.
    shrinking: Tensor
    step: Tensor
    #: Rounds each pixel up or down, so that 8-bit images can follow a radius between two levels.
    dither: Tensor
    best: Tensor
    broken: Tensor

    def rows(self, rows: Tensor) -> "_Rays":
        return _Rays(*(getattr(self, field.name)[rows] for field in fields(self)))


def search_answers(job: Job, ball: Ball, tries: int, hint: Tensor, draws: int = 1) -> Tensor:
    """Find a wrong answer at any distance, and bring it into the ball.

    As in RayS (Chen and Gu 2020), a direction is scored by the radius at which the answer changes, and a new one costs
    a single query at the best radius so far. New directions are Square's. `hint` holds an earlier attempt at each
    image, or the clean image. A try counts as wrong if all its `draws` are. Returns 8-bit images within the ball.
    """
    clean, is_linf = job.images, isinstance(ball, LinfBall)
    start = first_shift(clean, "linf" if is_linf else "l2", ball.eps, job.draws.at("start"))
    start = torch.where(broadcast((hint != clean).flatten(1).any(1), clean), hint - clean, start)
    ones, no = clean.new_ones(len(clean)), torch.zeros_like(job.labels).bool()
    dither = job.draws.at("dither").uniform(*clean.shape[1:])
    rays = _Rays(ball.eps * ball.steepest(start), ones, no, no, ones / 10, dither, clean, no)
    result, rows = clean.clone(), torch.arange(len(clean), device=clean.device)
    for first in range(0, tries, _PHASE):
        part = job.part(rows)
        part.surrogate.restart()
        numbers = part.draws.at(first).uniform(min(_PHASE, tries - first), 5 + clean.shape[1])
        for query, uniform in enumerate(numbers.unbind(1), first):
            _try(rays, part, ball, query, uniform, draws)
        result[rows] = torch.where(broadcast(rays.broken, clean), rays.best, part.images + rays.shift)
        rows, rays = rows[~rays.broken], rays.rows(~rays.broken)
        if not len(rows):
            break
    return ball.round_inside(result.clamp(0, 1), clean)


def _try(rays: _Rays, job: Job, ball: Ball, query: int, uniform: Tensor, draws: int) -> None:
    clean = job.images

    def choose(condition: Tensor, chosen: Tensor, other: Tensor) -> Tensor:
        return torch.where(broadcast(condition, chosen), chosen, other)

    # Some rays never leave the class. They turn by large squares until one does.
    lost = ~rays.crossed & (rays.radius * ball.per_element(ball.eps, clean) > 0.75)
    near = _turned(rays.shift, ball, side_at(query, _SHARE, *clean.shape[2:]), 0.6 * (1 + query / 50) ** -0.35, uniform)
    far = _turned(rays.shift, ball, side_at(0, 0.5 / (1 + query % 8), *clean.shape[2:]), 1, uniform)
    shift = choose(rays.crossed & ~rays.shrinking, near, choose(lost, far, rays.shift))
    radius = rays.radius * torch.where(rays.crossed, 1 - rays.step * rays.shrinking, torch.where(lost, 1, 1.5))

    levels = 255 * shift * broadcast(radius, shift)
    images = add_levels(clean, levels.sign() * (levels.abs() + rays.dither).floor())
    wrong = torch.stack([_answers(job, images) != job.labels for _ in range(draws)]).all(0)

    taken = wrong | ~rays.crossed
    rays.shift, rays.radius = choose(taken, shift, rays.shift), torch.where(taken, radius, rays.radius)
    rays.step = torch.where(rays.shrinking, rays.step * torch.where(wrong, 2, 0.5), rays.step).clamp(1e-4, 0.3)
    rays.shrinking, rays.crossed = wrong, rays.crossed | wrong
    new = wrong & ~rays.broken & (distances(images, clean, ball) <= ball.eps)
    rays.best, rays.broken = choose(new, images, rays.best), rays.broken | new


def _turned(shift: Tensor, ball: Ball, side: int, angle: float, uniform: Tensor) -> Tensor:
    """In L∞ a square takes new signs. In L2 such a square is added."""
    if isinstance(ball, LinfBall):
        return redrawn(shift, side, ball.eps, uniform)
    return ball.eps * unit_l2(shift + angle * ball.eps * unit_l2(redrawn(torch.zeros_like(shift), side, 1, uniform)))


def _answers(job: Job, images: Tensor) -> Tensor:
    outputs = job.surrogate.logits(images)
    return outputs if outputs.ndim == 1 else outputs.argmax(1)


def distances(images: Tensor, clean: Tensor, ball: Ball) -> Tensor:
    """In the ball's norm. From whole levels, because float32 would put some just past eps."""
    levels = ((images - clean) * 255).round().flatten(1).double()
    return (levels.abs().amax(1) - 1e-4 if isinstance(ball, LinfBall) else levels.norm(dim=1)) / 255

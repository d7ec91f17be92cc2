"""Square Attack (Andriushchenko et al. 2020): a random search that needs only the model's scores."""

import math
from bisect import bisect_left
from typing import ClassVar

import torch
from torch import Tensor

from lit_adv.attacks.white_box.margin import MarginAttack, Standings, passes
from lit_adv.core.draws import Draws
from lit_adv.core.errors import RunError
from lit_adv.core.per_image import safe_divisor, unit_l2
from lit_adv.core.settings import setting
from lit_adv.engine.job import Job, Step
from lit_adv.engine.judged import margin
from lit_adv.engine.tracker import Tracker
from lit_adv.models.traits import Offer

_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
# Broken images leave between phases, which lengthen up to so many queries.
_LONGEST_PHASE = 50


def side_at(query: int, share: float, height: int, width: int) -> int:
    """The square's side, for a share of the image that halves as the queries go by."""
    area = share / 2 ** bisect_left(_HALVINGS, query) * height * width
    return min(max(round(math.sqrt(area)), 1), height, width)


def bumps(side: int) -> Tensor:
    """A square of unit norm whose halves hold a bump and a dip, each made of nested rectangles."""

    def bump(height: int) -> Tensor:
        rows, columns = ((torch.arange(length) - length // 2).abs() for length in (height, side))
        heights = (1 / torch.arange(1, side // 2 + 2) ** 2).flip(0).cumsum(0).flip(0)
        values = heights[torch.maximum(rows[:, None], columns)]
        return values / values.norm()

    return unit_l2(torch.cat([bump(side // 2), -bump(side - side // 2)])[None])[0]


def _offsets(images: Tensor, side: int, places: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each pixel's row and column within a square that two uniform numbers place, and whether it lies inside."""
    rows, columns = (
        torch.arange(length, device=images.device) - (place * (length - side + 1)).long()[:, None]
        for length, place in zip(images.shape[2:], places.unbind(1), strict=True)
    )
    rows, columns = rows[:, None, :, None], columns[:, None, None, :]
    return rows, columns, ((rows >= 0) & (rows < side)) & ((columns >= 0) & (columns < side))


def _signs(uniform: Tensor) -> Tensor:
    return torch.where(uniform < 0.5, -1.0, 1.0)


def _channel_norms(values: Tensor) -> Tensor:
    return values.square().sum(3, keepdim=True).sum(2, keepdim=True).sqrt()


def first_shift(clean: Tensor, norm: str, eps: float, draws: Draws) -> Tensor:
    """Vertical stripes in L∞. In L2, a grid of bumps, five to the shorter side."""
    _, channels, height, width = clean.shape
    if norm == "linf":
        return eps * _signs(draws.uniform(channels, 1, width)).to(clean).expand_as(clean)
    side = max(min(height, width) // 5, 1)
    down, across, tile = height // side, width // side, bumps(side).to(clean)
    tiles = torch.where(draws.chance(0.5, 1, down, 1, across, 1), tile[:, None], tile.T[:, None])
    grid = (tiles * _signs(draws.uniform(channels, down, 1, across, 1))).flatten(4).flatten(2, 3)
    top, left, shift = (height - down * side) // 2, (width - across * side) // 2, torch.zeros_like(clean)
    shift[..., top : top + down * side, left : left + across * side] = grid
    return eps * unit_l2(shift)


def redrawn(shift: Tensor, side: int, eps: float, uniform: Tensor) -> Tensor:
    """L∞: one square takes ±eps in each channel. `uniform` has 5 numbers per image, and one more per channel."""
    inside = _offsets(shift, side, uniform[:, :2])[2]
    return torch.where(inside, eps * _signs(uniform[:, 5:, None, None]).to(shift), shift)


def moved_mass(shift: Tensor, side: int, eps: float, uniform: Tensor) -> Tensor:
    """L2: one square is emptied, and its share of the budget goes into new bumps in another."""
    side = min(max(side, 3) | 1, *shift.shape[2:])
    rows, columns, inside = _offsets(shift, side, uniform[:, :2])
    both = inside | _offsets(shift, side, uniform[:, 2:4])[2]
    rows, columns, tile = rows.clamp(0, side - 1), columns.clamp(0, side - 1), bumps(side).to(shift)
    new = torch.where(uniform[:, 4, None, None, None] < 0.5, tile[rows, columns], tile[columns, rows]) * inside
    old = shift * inside
    new = new * _signs(uniform[:, 5:, None, None]) + old / safe_divisor(_channel_norms(old))
    unused = (eps**2 - _channel_norms(shift).square().sum(1, keepdim=True)).clamp(min=0) / shift.shape[1]
    length = (unused + _channel_norms(shift * both).square()).sqrt()
    return eps * unit_l2(shift * ~both + new * length / safe_divisor(_channel_norms(new)))


class Square(MarginAttack):
    """Square Attack (Andriushchenko et al. 2020): redraw one square at a time, and keep it if the margin gains."""

    queries: int = setting(5000, "The most tries for one image. A random model scores each try `draws` times.", low=1)
    share: float = setting(0.8, "p, the share of the image that the first squares cover.", 0, 1)

    needs: ClassVar[Offer] = Offer.SCORES

    @property
    def planned_steps(self) -> int:
        return self.queries

    def craft(self, job: Job) -> Tensor:
        standings, search = Standings(job, self.draws_for(job)), Tracker(job.images)
        while job.steps_done < self.queries and self.eps and standings.open.any():
            count = min(job.steps_done // 8 + 1, _LONGEST_PHASE, self.queries - job.steps_done)
            for rows in passes(standings.open_rows, job):
                tracker = Tracker(search.best[rows], search.loss[rows])
                self._search(job.part(rows), tracker, count, standings.draws)
                if not tracker.loss.isfinite().all():
                    raise RunError("The model returned a NaN or an infinity. Check its weights.")
                gained = tracker.loss > search.loss[rows]
                search.best[rows], search.loss[rows] = tracker.best, tracker.loss
                standings.enter(rows[gained], tracker.best[gained], tracker.loss[gained])
            job.steps_done += count
        return standings.images

    def _search(self, job: Job, tracker: Tracker, count: int, draws: int) -> None:
        clean, region, change = job.images, self.region(), moved_mass if self.norm == "l2" else redrawn
        region.around(clean)
        job.surrogate.restart()
        numbers = job.draws.at(job.steps_done).uniform(count, 5 + clean.shape[1])
        for query, uniform in enumerate(numbers.unbind(1), job.steps_done):
            if query:
                side = side_at(query - 1, self.share, *clean.shape[2:])
                shift = change(tracker.best - clean, side, region.eps, uniform)
            else:
                shift = first_shift(clean, self.norm, region.eps, job.draws.at("start"))
            images = region.round_inside((clean + shift).clamp(0, 1), clean)
            found = torch.stack([margin(job.surrogate.logits(images), job) for _ in range(draws)]).mean(0)
            tracker.consider(images, found)
            for watch in job.watchers:
                watch(Step(job, query, found, images, tracker.best.clone))

"""The known checks of an evaluation (Carlini et al. 2019), run on a sample. They decide what every image gets."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn import functional as F

from lit_adv.audit.judge import VOTES
from lit_adv.audit.means import Attacker, listed
from lit_adv.audit.opened import find_opening, margin_gradient
from lit_adv.audit.schema import Check, Means
from lit_adv.audit.trial import Trial
from lit_adv.core.errors import first_line, is_out_of_memory
from lit_adv.core.per_image import broadcast
from lit_adv.core.pixels import quantise
from lit_adv.engine.job import Job
from lit_adv.engine.spaces import Ball, LinfBall
from lit_adv.models.traits import Offer

# Within half the range, every image can become plain grey.
_HUGE = 0.5
_QUERIES, _QUERIES_IN_DOUBT = 200, 1000
_SAME_DIRECTION = 0.99
_HALVINGS, _REPEATS = 6, 4
# A traced pass keeps a copy of every activation.
_TRACED_PIXELS = 4 * 224**2
_SPENT_MORE = "Every image that held got more effort, and any queries and surrogates that were allowed."
T = TypeVar("T")


def sample_size(images: int) -> int:
    return min(images, max(16, min(images // 10, 64)))


class Examination:
    """Fills in an attacker's plan from a sample."""

    def __init__(self, attacker: Attacker, sample: Job, balls: Sequence[Ball], queries: int) -> None:
        self.attacker, self.sample, self.queries = attacker, sample, queries
        self.balls = [ball for ball in balls if ball.eps] or list(balls)
        self.model, self.plan = attacker.model, attacker.plan
        self._in_reserve: list[Means] = []
        self._refusal = ""

    def run(self) -> bool:
        """Returns whether gradients alone cannot be trusted."""
        plan = self.plan
        plan.checks = [self._randomness(), self._outputs(), self._gradients()]
        in_doubt = plan.means != ["gradient"] or plan.is_random
        plan.checks += [self._huge_eps(), self._queries_against_gradients(in_doubt)]
        if plan.means and not any(check.fired for check in plan.checks[-2:]):
            return False
        if plan.means:
            plan.means, plan.effort = plan.means + self._in_reserve, min(plan.effort + 1, 3)
        return True

    def _first(self, count: int) -> Job:
        return self.sample.part(slice(count))

    def _randomness(self) -> Check:
        self.plan.is_random = self.model.is_random(self.sample.images) or self._answers_vary()
        if not self.plan.is_random:
            return Check(name="randomness", fired=False, found="The model gives an image the same answer every time.")
        return Check(
            name="randomness",
            fired=True,
            found="The model or its defence is random.",
            response=f"Attacks averaged over draws. An image is right if most of {VOTES} draws give its label. "
            f"A break must lose that majority under the same draws, and again under {VOTES} new ones.",
        )

    def _answers_vary(self) -> bool:
        """Chance hardly shows in a bare class, except near a boundary. So look for one between pairs of images."""
        if self.model.traits(self.sample.images).plain.reading.kind != "classes":
            return False
        near = self._first(8).images
        far, answers = near.roll(1, 0), self.model.outputs(near)
        for _ in range(_HALVINGS):
            middle = quantise((near + far) / 2)
            same = broadcast(self.model.outputs(middle) == answers, middle)
            near, far = torch.where(same, middle, near), torch.where(same, far, middle)
        self.plan.work += len(near) * (1 + _HALVINGS + _REPEATS) / 2
        return len({tuple(self.model.outputs(near).tolist()) for _ in range(_REPEATS)}) > 1

    def _outputs(self) -> Check:
        job, ball = self._first(16), self.balls[0]
        kind = self.model.traits(job.images).plain.reading.kind
        if kind == "classes":
            return Check(name="outputs", fired=True, found="The model gives only classes, and no scores.")
        noise = ball.eps * ball.steepest(job.draws.at("noise").within(1, *job.images.shape[1:]))
        clean = self.attacker.judge(job, job.images)
        noisy = self.attacker.judge(job, ball.round_inside((job.images + noise).clamp(0, 1), job.images))
        self.plan.work += float((clean.passes + noisy.passes).sum()) / 2
        self.plan.has_scores = not ball.eps or bool((clean.nearness != noisy.nearness).float().mean() > 0.5)
        if not self.plan.has_scores:
            return Check(name="outputs", fired=True, found="The model's scores are too coarse to move within eps.")
        # From this lead on, float32 rounds the winner's probability to 1.
        saturated = bool(clean.nearness.abs().median() > 17)
        if kind == "probabilities" or saturated:
            what = "logits so large that their softmax saturates" if kind == "logits" else "probabilities"
            response = "The attack works on differences of logits, which do not saturate."
            return Check(name="outputs", fired=True, found=f"The model gives {what}.", response=response)
        return Check(name="outputs", fired=False, found="The model gives logits of an ordinary size.")

    def _gradients(self) -> Check:
        """Each gradient that can be had is used, unless it is the same as one before it."""
        shape = self.model.traits(self.sample.images).input_shape
        plan, job = self.plan, self._first(max(2, _TRACED_PIXELS // math.prod(shape[1:])))
        plan.opening = opening = self._unless_refused(partial(find_opening, self.model, job.images))
        candidates: list[Means] = ["gradient"] if self.model.offer(job.images) >= Offer.GRADIENTS else []
        candidates += ["through"] if opening else []
        if opening and opening.response:
            candidates += ["jpeg" if opening.jpeg_quality else "bypass"]
        found: dict[Means, Tensor] = {}
        for means in candidates:
            gradient = self._unless_refused(partial(margin_gradient, self.attacker.seen_by(means), job))
            if gradient is not None and not any(_same_direction(gradient, other) for other in found.values()):
                found[means] = gradient
        plan.work += len(job.images) * (len(candidates) + 2)
        if opening and opening.linear_front and "bypass" in found and len(found) > 1:
            self._in_reserve = ["bypass"]
        # The model's own gradient goes last where there is a better one, so that it meets only what is left.
        order: tuple[Means, ...] = ("jpeg", "through", "bypass", "gradient")
        plan.means = [means for means in order if means in found and means not in self._in_reserve]

        if not plan.means:
            found_none = "The model gives no gradient, and none could be passed through it."
            return Check(name="gradient", fired=True, found=found_none + self._refusal)
        flat = int((~found["gradient"].flatten(1).any(1)).sum()) if "gradient" in found else len(job.images)
        if plan.means == ["gradient"] and not flat:
            return Check(name="gradient", fired=False, found="The gradient reaches the pixels, and no step hides it.")
        if flat:
            fault = f"The model's own gradient is missing or zero on {flat} of {len(job.images)} images."
        else:
            fault = "The model's own gradient may mislead: part of the model is not smooth."
        met = f" Found in it: {', '.join(opening.masks)}." if opening and opening.masks else ""
        response = f"It was attacked by {listed(plan.means)}."
        return Check(name="gradient", fired=True, found=fault + met, response=response)

    def _unless_refused(self, work: Callable[[], T]) -> T | None:
        try:
            return work()
        # A user's code may refuse a gradient with any error. The model is then audited by other means.
        except Exception as error:
            if is_out_of_memory(error):
                raise
            self._refusal = f" The attempt ended in: {first_line(error)}"
            return None

    def _huge_eps(self) -> Check:
        job, largest = self._first(max(4, len(self.sample.images) // 4)), self.balls[-1]
        eps = _HUGE if isinstance(largest, LinfBall) else _HUGE * math.sqrt(job.images[0].numel())
        trial = Trial(self.attacker, job, [type(largest)(eps := max(eps, largest.eps))])
        right = int(trial.holding.sum())
        trial.run(0, self.plan.means or ["answers"], 0 if self.plan.means else min(self.queries, _QUERIES_IN_DOUBT))
        self.plan.work += trial.work
        if held := int(trial.holding.sum()):
            found = f"At eps {eps:.3g}, where any image can turn grey, {held} of {right} images still held."
            return Check(name="huge eps", fired=True, found=found, response=_SPENT_MORE)
        found = f"At eps {eps:.3g}, where any image can turn grey, all {right} images tried were broken."
        return Check(name="huge eps", fired=False, ran=right > 0, found=found if right else "No image tried was right.")

    def _queries_against_gradients(self, in_doubt: bool) -> Check:
        """On images that held. Queries win if they break one, or come nearer to a break on most."""
        name, queries = "queries against gradients", min(self.queries, _QUERIES_IN_DOUBT if in_doubt else _QUERIES)
        if not (self.plan.means and queries and self.balls[0].eps):
            return Check(name=name, fired=False, ran=False, found="It needs a gradient, queries and an eps.")
        count = max(4, len(self.sample.images) // 4)
        trial, chosen = Trial(self.attacker, self.sample, self.balls), None
        for level in range(len(self.balls)):
            trial.run(level, self.plan.means, 0)
            rows = trial.holding.nonzero()[:count, 0]
            if chosen and len(rows) < len(chosen[1]):
                break
            chosen = level, rows, trial.nearness[rows]
        self.plan.work += trial.work
        assert chosen
        level, rows, nearness = chosen
        if not len(rows):
            return Check(name=name, fired=False, ran=False, found="Gradients broke every image of the sample.")
        rival = Trial(self.attacker, self.sample.part(rows), self.balls)
        rival.query(level, torch.ones_like(rival.holding), queries)
        self.plan.work += rival.work
        broken = sum(finding.broken_at is not None for finding in rival.findings)
        nearer = int((rival.nearness > nearness + 0.01 * nearness.abs()).sum())
        found = f"Of {len(rows)} images that held against gradients, {queries} queries each broke {broken or 'none'}"
        found += f" and came nearer to a break on {nearer or 'none'}." if self.plan.has_scores else "."
        fired = broken > 0 or nearer > len(rows) / 2
        return Check(name=name, fired=fired, found=found, response=_SPENT_MORE if fired else "")


def _same_direction(first: Tensor, second: Tensor) -> bool:
    # In float64, because a saturated model's gradient can be too small to square.
    first, second = first.flatten(1).double(), second.flatten(1).double()
    both_flat = ~(first.any(1) | second.any(1))
    return bool(((F.cosine_similarity(first, second, eps=1e-300) > _SAME_DIRECTION) | both_flat).all())

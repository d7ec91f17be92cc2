"""A batch under audit: who still holds, and each image's best attempt."""

from collections.abc import Sequence

import torch
from torch import Tensor

from lit_adv.attacks.query.decisions import distances
from lit_adv.audit.judge import Ruling
from lit_adv.audit.means import QUERIES, Attacker
from lit_adv.audit.schema import Finding, Means, Spent
from lit_adv.engine.job import Job
from lit_adv.engine.spaces import Ball

_BY_SCORES = 0.8


class Trial:
    def __init__(self, attacker: Attacker, job: Job, balls: Sequence[Ball]) -> None:
        """`balls` come in rising order."""
        self.attacker, self.job, self.balls = attacker, job, balls
        clean = attacker.judge(job, job.images)
        #: Each image's confirmed break, or else the attempt that came nearest.
        self.images = job.images.clone()
        self.holding, self.nearness = clean.right.clone(), clean.nearness.clone()
        rows = zip(job.labels.tolist(), clean.right.tolist(), clean.answers, clean.share_right.tolist(), strict=True)
        self.findings = [
            Finding(label=label, right=right, clean=answer, spent=[Spent(share_right=share) for _ in balls])
            for label, right, answer, share in rows
        ]
        for finding, passes in zip(self.findings, clean.passes.tolist(), strict=True):
            finding.spent[0].work += passes / 2

    @property
    def work(self) -> float:
        return sum(spent.work for finding in self.findings for spent in finding.spent)

    def run(self, level: int, means: Sequence[Means], queries: int) -> None:
        """Try each means on the images that hold at one eps. An image without a gradient is queried in any case."""
        flat = self.holding.clone()
        for each in means:
            if each not in QUERIES and (stalled := self.attack(level, each, self.holding)) is not None:
                flat &= stalled
        self.query(level, self.holding.clone() if "answers" in means else flat, queries)

    def query(self, level: int, wanted: Tensor, queries: int) -> None:
        """Scores guide a search best, but they can be made to mislead it, so some queries go by the answer alone."""
        by_scores = int(_BY_SCORES * queries) if self.attacker.plan.has_scores else 0
        if by_scores:
            self.attack(level, "scores", wanted & self.holding, by_scores)
        if queries:
            self.attack(level, "answers", wanted & self.holding, queries - by_scores)

    def attack(self, level: int, means: Means, wanted: Tensor, queries: int = 0) -> Tensor | None:
        """Returns which images of the whole batch had no gradient, if the means uses one."""
        rows, ball = wanted.nonzero()[:, 0], self.balls[level]
        if not len(rows) or not ball.eps:
            return None
        part = self.job.part(rows)
        attempt = self.attacker.attempt(means, part, ball, queries, self.images[rows])
        images = ball.round_inside(attempt.images, part.images)
        ruling = self.attacker.judge(part, images)
        # An unchanged image cannot be broken, whatever a random model says of it this time.
        ruling.right |= (images == part.images).flatten(1).all(1)
        self._enter(level, means, rows, images, ruling)
        for row, passes in zip(rows.tolist(), ruling.passes.tolist(), strict=True):
            spent = self.findings[row].spent[level]
            spent.work += attempt.work / len(rows) + passes / 2
            spent.queries += attempt.queries / len(rows)
        return None if attempt.stalled is None else torch.zeros_like(wanted).index_put((rows,), attempt.stalled)

    def _enter(self, level: int, means: Means, rows: Tensor, images: Tensor, ruling: Ruling) -> None:
        better = ~ruling.right | (ruling.nearness >= self.nearness[rows])
        self.images[rows[better]], self.nearness[rows[better]] = images[better], ruling.nearness[better]
        self.holding[rows] = ruling.right
        moved = distances(images, self.job.images[rows], self.balls[level]).tolist()
        columns = (rows.tolist(), ruling.right.tolist(), ruling.share_right.tolist(), ruling.answers, moved)
        for row, right, share, answer, distance in zip(*columns, strict=True):
            finding = self.findings[row]
            # A break may have come out smaller than it was allowed to be.
            first = next((index for index in range(level) if distance <= self.balls[index].eps), level)
            for spent in finding.spent[first:]:
                spent.share_right = min(spent.share_right, share)
            if not right:
                finding.broken_at, finding.broken_by, finding.attacked = self.balls[first].eps, means, answer

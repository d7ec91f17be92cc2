"""Our white-box attack: short climbs, of which an image gets more the nearer it comes to breaking."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import torch
from torch import Tensor

from lit_adv.attacks.white_box.climb import ANY, Course, Falling, SoftMargin, Style
from lit_adv.attacks.white_box.margin import MarginAttack, Standings, passes
from lit_adv.core.settings import setting
from lit_adv.engine.estimators import Mean
from lit_adv.engine.job import Job
from lit_adv.engine.loop import Phase, run
from lit_adv.engine.tracker import Tracker
from lit_adv.models.precision import Precision

BOLD = Style(step_size=1.2, softness=1.2)
#: An L2 budget may go to a few pixels, and so move a unit much further than an even perturbation shows.
WIDE = Style(step_size=1.2, softness=20.0, fall=2.0)
SHAKEN = Style(step_size=0.5, softness=0.7, momentum=0.6, shaken=True)
FINE = Style(step_size=0.25, softness=0.2, momentum=0.3)


@dataclass(frozen=True)
class Round:
    """Climbs side by side, for the images with less than `bound` of their clean margin left."""

    bound: float
    steps: int
    #: For each climb, its rival's rank by how near it has come so far, or ANY.
    ranks: tuple[int, ...]
    #: FINE goes on from the best image so far. The others start at random.
    style: Style = BOLD
    #: A probe tries rivals that may be nearer than they look. Otherwise the rival itself must be within `bound`.
    probe: bool = False


#: Most images break in the first climb, so they may leave it after these steps. The last is its end.
_EXITS = (1, 2, 3, 4, 6, 8, 12)
_ROUNDS = [
    # For every image, because a model may hide its gradient near the clean one.
    Round(math.inf, 6, (ANY,)),
    Round(0.55, 8, (1, 2), probe=True),
    Round(0.4, 8, (3, 4, 5), probe=True),
    Round(0.25, 8, (6, 7, 8), probe=True),
    Round(0.25, 25, (0, 1, 2)),
    Round(0.12, 80, (0, 1, 2, ANY)),
    Round(0.06, 40, (0,), FINE),
    Round(0.06, 50, (0, 0, 0, 1, 2, 3), probe=True),
    Round(0.04, 120, (0, 0, 0, 1), SHAKEN),
    Round(0.02, 80, (0,), FINE),
]
#: In L2 the bold rounds are wide, which takes more steps.
_L2_ROUNDS = [replace(each, style=WIDE, steps=max(each.steps, 16)) if each.style is BOLD else each for each in _ROUNDS]
#: Each level of effort goes through the rounds once more, with their bounds and steps multiplied so.
_EFFORTS = [(1.0, 1), (2.5, 2), (4.0, 4)]


class WorstCase(MarginAttack):
    """The strongest white-box attack here, with nothing to tune. It stops on each image once that is broken."""

    precision: Precision = "fp32"
    effort: int = setting(1, "1, 2 or 3. Each level spends several times more on the images that hold.", 1, 3)

    @property
    def rounds(self) -> list[Round]:
        return [
            replace(each, bound=each.bound * wider, steps=each.steps * longer)
            for wider, longer in _EFFORTS[: self.effort]
            for each in (_L2_ROUNDS if self.norm == "l2" else _ROUNDS)
        ]

    @property
    def planned_steps(self) -> int:
        return _EXITS[-1] + sum(each.steps for each in self.rounds)

    def craft(self, job: Job) -> Tensor:
        if not self.eps:
            return job.images
        ascent = _Ascent(self, job)
        ascent.climb_from_clean()
        for each in self.rounds:
            if ascent.standings.open.any():
                ascent.restart(each)
        job.stalled = ascent.flat & ascent.standings.open
        return ascent.standings.images


class _Ascent:
    """What WorstCase has learnt about each image of a batch."""

    def __init__(self, attack: WorstCase, job: Job) -> None:
        self.attack, self.job = attack, job
        self.standings = Standings(job, attack.draws_for(job))
        logits = self.standings.clean_logits
        self.gaps = logits - logits.gather(1, job.classes[:, None])
        self.anchors: list[Tensor] = []
        #: Which images have had no gradient so far.
        self.flat = torch.ones_like(self.standings.open)

    def climb_from_clean(self) -> None:
        course, reached = Course(BOLD, _EXITS[-1], self.job), self.job.images.clone()
        rivals = torch.full_like(self.job.labels, ANY)[None]
        for first, last in pairwise((0, *_EXITS)):
            self._climb(self.standings.open[None], rivals, course, range(first, last), reached)

    def restart(self, plan: Round) -> None:
        job, standings, ranks = self.job, self.standings, self.job.labels.new_tensor(plan.ranks)
        others = self.gaps.scatter(1, job.classes[:, None], -torch.inf).T
        # With few classes, the ranks come round again.
        gaps, rivals = (each[ranks % (len(others) - 1)] for each in others.sort(dim=0, descending=True, stable=True))
        # A target must pass all other classes.
        unaimed = (ranks[:, None] == ANY) | (job.target_classes is not None)
        near = standings.share_left(torch.where(unaimed | plan.probe, standings.margin, gaps)) < plan.bound
        wanted, reached = standings.open & (near | self.flat), standings.images.clone() if plan.style is FINE else None
        course = Course(plan.style, plan.steps, job)
        self._climb(wanted, rivals.masked_fill(unaimed, ANY), course, range(plan.steps), reached)

    def _climb(self, wanted: Tensor, rivals: Tensor, course: Course, steps: range, reached: Tensor | None) -> None:
        """`wanted` and `rivals` are climbs × images. The climbs start at random, or else go on from `reached`."""
        if wanted.any():
            lanes = torch.cat([wanted.nonzero(), rivals[wanted][:, None]], 1)
            trackers = [self._run(part, course, steps, reached) for part in passes(lanes, self.job)]
            margins, images = torch.cat([each.loss for each in trackers]), torch.cat([each.best for each in trackers])
            table = margins.new_full(wanted.shape, -torch.inf).masked_scatter(wanted, margins)
            numbers = wanted.flatten().cumsum(0).view_as(wanted) - 1
            best = numbers.gather(0, table.argmax(0, keepdim=True))[0, wanted.any(0)]
            self.standings.enter(lanes[best, 1], images[best], margins[best])
        self.job.steps_done += len(steps)

    def _run(self, lanes: Tensor, course: Course, steps: range, reached: Tensor | None) -> Tracker:
        """Each lane is a climb's number, an image's row and a rival."""
        climbs, rows, rivals = lanes.T
        job, is_clean = self.job.part(rows), self.job.steps_done == 0
        job.draws = job.draws.at(climbs)
        region = self.attack.region(None if reached is None else reached[rows])
        anchors = None if is_clean else [layer[rows] for layer in self.anchors]
        objective = SoftMargin(course, steps.start, rivals, self.gaps[rows], anchors)
        update, tracker = Falling(course, steps.start, region), Tracker(job.images)
        job.surrogate.restart()
        run(Phase(len(steps), region, objective, update, estimator=Mean(self.standings.draws), tracker=tracker), job)

        assert job.stalled is not None
        self.flat[rows[~job.stalled]] = False
        self.gaps.scatter_reduce_(0, rows[:, None].expand_as(objective.gaps), objective.gaps, "amax")
        if reached is not None:
            reached[rows] = update.variable
        for layer, sample in enumerate(objective.anchors if is_clean else ()):
            if layer == len(self.anchors):
                self.anchors.append(rows.new_zeros(len(self.flat), sample.shape[1], dtype=sample.dtype))
            self.anchors[layer][rows] = sample.to(rows.device)
        return tracker

"""What an audit writes: its plan, its finding for each image, and audit.json."""

from typing import Literal

from pydantic import BaseModel

#: A way to look for a break. `means.py` has each in words.
Means = Literal["gradient", "through", "bypass", "jpeg", "transfer", "scores", "answers"]
Kernel = list[list[list[list[float]]]]


class Opening(BaseModel):
    """How to get at what a masked model hides."""

    #: The logits are the last matrix of this width in a pass, not counting the `skipped` ones after it.
    width: int = 0
    skipped: int = 0
    #: The linear maps that come nearest to what happens before the first learned layer: to a pixel's channels, and
    #: to a small change of the pixels around it.
    mix: Kernel | None = None
    response: Kernel | None = None
    #: Whether the gradient up to that layer is true over a step of some levels.
    linear_front: bool = False
    #: Set if what happens before that layer is a JPEG codec.
    jpeg_quality: int | None = None
    masks: list[str] = []


class Check(BaseModel):
    name: str
    fired: bool
    found: str
    #: What the audit did about it.
    response: str = ""
    ran: bool = True


class Plan(BaseModel):
    """What the checks found on a sample, and so what every image gets."""

    sample: list[str]
    means: list[Means] = []
    effort: int
    opening: Opening | None = None
    #: Whether the model's scores move at all within eps, so that they can guide a search.
    has_scores: bool = False
    is_random: bool = False
    #: The digest of each, by the name that loads it.
    surrogates: dict[str, str] = {}
    #: Why each surrogate that was wanted could not be used.
    missing: dict[str, str] = {}
    checks: list[Check] = []
    work: float = 0

    def adds_to(self, earlier: "Plan") -> bool:
        more = set(self.means) - set(earlier.means) or self.surrogates.items() - earlier.surrogates.items()
        return bool(more) or self.effort > earlier.effort


class Answer(BaseModel):
    index: int
    #: The class's probability, or its share of a random model's draws. None if the model gives only classes.
    confidence: float | None


class Spent(BaseModel):
    """On one image at one eps."""

    work: float = 0
    queries: float = 0
    #: The lowest share of a random model's draws that was right, up to this eps.
    share_right: float = 1


class Finding(BaseModel):
    label: int
    right: bool
    clean: Answer
    #: The smallest eps that holds a confirmed break, with what found it and the model's answer to the saved image.
    broken_at: float | None = None
    broken_by: Means | None = None
    attacked: Answer | None = None
    spent: list[Spent]

    def holds(self, eps: float) -> bool:
        return self.right and (self.broken_at is None or self.broken_at > eps)


class Budget(BaseModel):
    eps: float
    robust_accuracy: float
    interval: tuple[float, float]
    robust_images: int
    #: What this eps cost on top of the smaller ones, over all images.
    work_per_image: float
    queries_per_image: float
    #: How many images each means broke at this eps and no smaller one.
    broken_by: dict[Means, int]
    #: For a random model: how often one draw is right on the worst image that was found.
    single_draw_accuracy: float | None


class ClassResult(BaseModel):
    index: int
    name: str
    images: int
    clean_accuracy: float
    #: One for each budget.
    robust_accuracy: list[float]


class Summary(BaseModel):
    """audit.json. docs/audit.md explains the keys."""

    images: int
    clean_accuracy: float
    clean_interval: tuple[float, float]
    budgets: list[Budget]
    verdict: str
    min_accuracy: float | None
    passed: bool | None
    model: str
    norm: Literal["linf", "l2"]
    means: list[Means]
    #: The limit for each image at each eps, where queries were called for.
    queries: int | None
    checks: list[Check]
    checks_work: float
    #: What limits the figures, and then what was assumed about the model and the data.
    caveats: list[str]
    notes: list[str]
    classes: list[ClassResult]
    command: str | None

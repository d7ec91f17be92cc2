"""report.html: one file, with no script and nothing to fetch."""

from base64 import b64encode
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from jinja2 import Environment, PackageLoader, StrictUndefined
from torch import Tensor
from torch.nn import functional as F

from lit_adv.attacks.task import Task
from lit_adv.audit.command import eps_text
from lit_adv.audit.means import IN_WORDS
from lit_adv.audit.schema import Finding, Summary
from lit_adv.audit.summary import class_name
from lit_adv.core.pixels import from_levels, to_levels
from lit_adv.data.images import encode
from lit_adv.runs.folder import RunFolder
from lit_adv.runs.schema import Record
from lit_adv.runs.writer import read_levels

_EXAMPLES = 6
_LARGEST_SIDE = 256
_CLASSES_SHOWN = 20
# The least distance between two labels on the eps axis, in percent of its length.
_LABEL_ROOM = 18


@dataclass
class Example:
    id: str
    finding: Finding
    clean: str
    change: str
    attacked: str
    #: Whether the pictures are so small that their pixels should be drawn as squares.
    coarse: bool


@dataclass
class Point:
    """On the chart, in percent from its top left corner."""

    x: float
    y: float
    top: float
    bottom: float
    accuracy: float
    label: str


def render_page(
    summary: Summary, task: Task, folder: RunFolder, records: Sequence[Record], findings: Sequence[Finding]
) -> str:
    environment = Environment(
        loader=PackageLoader("lit_adv.audit", ""), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    environment.filters |= {"eps": eps_text, "percent": "{:.1%}".format, "class_name": partial(class_name, task)}
    classes = sorted(summary.classes, key=lambda each: (each.robust_accuracy[::-1], -each.clean_accuracy))
    return environment.get_template("report.html.jinja").render(
        summary=summary,
        points=_points(summary),
        weakest=classes[:_CLASSES_SHOWN],
        other_classes=classes[_CLASSES_SHOWN:],
        examples=[_example(task, row, folder, records[row], findings[row]) for row in _first_to_break(findings)],
        in_words=IN_WORDS,
        is_random=summary.budgets[0].single_draw_accuracy is not None,
    )


def _points(summary: Summary) -> list[Point]:
    budgets = [(each.eps, each.robust_accuracy, each.interval) for each in summary.budgets if each.eps]
    points, labelled = [], float("inf")
    for eps, accuracy, (low, high) in reversed([(0.0, summary.clean_accuracy, summary.clean_interval), *budgets]):
        x = 100 * eps / (summary.budgets[-1].eps or 1)
        has_room = not eps or min(labelled - x, x) >= _LABEL_ROOM
        label, labelled = (eps_text(eps) if eps else "clean", x) if has_room else ("", labelled)
        y, top, bottom = (round(100 - 100 * share, 2) for share in (accuracy, high, low))
        points.append(Point(round(x, 2), y, top, bottom, accuracy, label))
    return points[::-1]


def _first_to_break(findings: Sequence[Finding]) -> list[int]:
    """At the smallest eps. Among those, the classes take turns, each with its most confident image first."""
    broken = [row for row, each in enumerate(findings) if each.broken_at is not None]
    seen, turns = Counter[tuple[float | None, int]](), {}
    for row in sorted(broken, key=lambda row: -(findings[row].clean.confidence or 0)):
        key = findings[row].broken_at, findings[row].label
        turns[row], seen[key] = seen[key], seen[key] + 1
    return sorted(turns, key=lambda row: (findings[row].broken_at, turns[row]))[:_EXAMPLES]


def _example(task: Task, row: int, folder: RunFolder, record: Record, finding: Finding) -> Example:
    clean = task.batch([row]).images[0]
    attacked = from_levels(read_levels(folder.read_png("images", record) or b""))
    change = 0.5 + (attacked - clean) / (4 * (attacked - clean).abs().max())
    return Example(record.id, finding, _address(clean), _address(change), _address(attacked), max(clean.shape) < 100)


def _address(image: Tensor) -> str:
    if (scale := _LARGEST_SIDE / max(image.shape)) < 1:
        image = F.interpolate(image[None], [max(1, round(side * scale)) for side in image.shape[1:]], mode="area")[0]
    return "data:image/png;base64," + b64encode(encode(to_levels(image), "PNG")).decode()

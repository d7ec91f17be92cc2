"""A model that sees other pixels than it was trained on gives figures for another model, so guesses are tested."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from lit_adv.attacks.label_check import REGARDLESS, STAGES, Trial
from lit_adv.core.errors import InputError, RunError
from lit_adv.data.samples import Shape
from lit_adv.models.classifier import Classifier
from lit_adv.models.preprocessing import sides

Statistics = tuple[tuple[float, ...], tuple[float, ...]]
_USUAL: dict[str, Statistics] = {
    "pixels in [0, 1]": ((0.0,), (1.0,)),
    "pixels in [-1, 1]": ((0.5,), (0.5,)),
    "ImageNet's statistics": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "CIFAR's statistics": ((0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616)),
    "MNIST's statistics": ((0.1307,), (0.3081,)),
    "pixels in [0, 255]": ((0.0,), (0.00392157,)),
}
_USUAL_SIZE, _LARGEST_SIDE = (224, 224), 640
#: A rival must gain this share of the images, by a margin that luck gives this seldom.
_GAIN, _LUCK = 0.05, 0.005


@dataclass
class _Rival:
    model: Classifier
    #: Its name among the usual statistics, and its size, where they are not the assumed ones.
    statistics: str | None
    size: tuple[int, int] | None
    wins: int = 0
    losses: int = 0


def assumptions(model: Classifier, shape: Shape) -> str:
    each = model.preprocessing
    height, width = sides(each.size) if each.size else shape[1:]
    statistics = _name_of((each.mean, each.std)) or f"mean {_written(each.mean)} and std {_written(each.std)}"
    guesses = {"size": (f"images of {width}×{height}", "size"), "statistics": (statistics, "mean and std")}
    assumed, options = zip(*(guess for name, guess in guesses.items() if name in model.assumed), strict=True)
    return f"{model.name} is assumed to take {' and '.join(assumed)}. If it does not, give its {', '.join(options)}."


def check_preprocessing(trial: Trial, model: Classifier) -> None:
    """Stop if one of the usual alternatives fits the labels clearly better. Rivals first get only the errors."""
    rivals: list[_Rival] | None = None
    for stage in STAGES[1:] if model.assumed else ():
        answers = trial.answers(model, trial.first(stage))
        wrong = [index for index, answer in answers.items() if answer != trial.images.labels[index]]
        right = [index for index in answers if index not in wrong]
        if len(wrong) < 2:
            return
        if rivals is None:
            rivals = list(_rivals(trial, model, together=3 * len(wrong) > len(answers)))
        for rival in rivals:
            rival.wins = _hits(trial, rival, wrong)
            rival.losses = len(right) - _hits(trial, rival, right) if rival.wins >= 2 else 0
        rivals = sorted((each for each in rivals if each.wins - each.losses >= 2), key=lambda r: r.losses - r.wins)[:3]
        if not rivals:
            return
    if rivals and _is_clear(rivals[0], len(right), len(answers)):
        raise InputError(_advice(model, rivals[0], len(right), len(answers)))


def _rivals(trial: Trial, model: Classifier, together: bool) -> Iterator[_Rival]:
    """With `together`, also those that differ in both size and statistics."""
    each, (channels, *seen) = model.preprocessing, model.traits(trial.probe).input_shape
    unfit = (_name_of((each.mean, each.std)), "MNIST's statistics" if channels == 3 else None)
    usual = [name for name, (mean, _) in _USUAL.items() if name not in unfit and len(mean) <= channels]
    sizes = [trial.data.own_size, None if each.size else _USUAL_SIZE] if "size" in model.assumed else []
    sizes = [size for size in sizes if size and list(size) != seen and max(size) <= _LARGEST_SIDE]
    for size, name in product([None, *dict.fromkeys(sizes)], [None, *usual * ("statistics" in model.assumed)]):
        if (size or name) and (together or not (size and name)):
            mean, std = _USUAL[name] if name else (each.mean, each.std)
            changed = replace(each, size=size or each.size, mean=mean, std=std)
            yield _Rival(model.with_preprocessing(changed), name, size)


def _hits(trial: Trial, rival: _Rival, indices: list[int]) -> int:
    try:
        answers = trial.answers(rival.model, indices, rival.size)
    except (InputError, RunError):  # the network does not take such inputs
        return 0
    return sum(answer == trial.images.labels[index] for index, answer in answers.items())


def _is_clear(rival: _Rival, hits: int, count: int) -> bool:
    """A sign test. On a handful of images, it is enough to go from poor to flawless."""
    changed, gain = rival.wins + rival.losses, rival.wins - rival.losses
    luck = sum(math.comb(changed, losses) for losses in range(rival.losses + 1)) / 2**changed
    return (luck <= _LUCK and gain >= _GAIN * count) or (gain >= max(4, count / 4) and hits + gain >= 0.9 * count)


def _advice(model: Classifier, rival: _Rival, hits: int, count: int) -> str:
    changes, options, arguments = [], "", []
    if rival.size:
        height, width = rival.size
        changes.append(f"images of {width}×{height}")
        options += f":size={height}" + f"x{width}" * (height != width)
        arguments.append(f"size={height if height == width else rival.size}")
    if rival.statistics:
        mean, std = _USUAL[rival.statistics]
        changes.append(rival.statistics)
        options += f":mean={_written(mean)}:std={_written(std)}"
        arguments.append(f"mean={list(mean)}, std={list(std)}")
    return (
        f"The preprocessing of {model.name} looks wrong: it gets {hits} of {count} clean images right as assumed, and "
        f"{hits + rival.wins - rival.losses} with {' and '.join(changes)}. If it was trained so, add {options} to its "
        f"name (in Python, Classifier(model, {', '.join(arguments)})). If not, declare what it was trained on in the "
        f"same way. {REGARDLESS}"
    )


def _name_of(statistics: Statistics) -> str | None:
    written = list(map(_written, statistics))
    return next((name for name, usual in _USUAL.items() if list(map(_written, usual)) == written), None)


def _written(values: Sequence[float]) -> str:
    return "/".join(f"{value:g}" for value in (values[:1] if len(set(values)) == 1 else values))

"""The names of models and filters in a run. Two things never share one."""

from collections.abc import Collection, Sequence
from itertools import count

from lit_adv.attacks.task import Task
from lit_adv.evaluation.scoring import COLUMNS, Scorer
from lit_adv.models.classifier import Classifier
from lit_adv.models.filters import Filter
from lit_adv.models.fingerprint import fingerprint
from lit_adv.models.identity import model_fingerprint


def scorer_for(task: Task, corruptions: Sequence[Filter], defences: Sequence[Filter], feature_shifts: bool) -> Scorer:
    models = {model.name: model for model in task.surrogates}
    for target in task.targets:
        if not any(_is_the_same(target, member, task) for member in task.surrogates):
            name = _free(target.name, models)
            models[name] = target if name == target.name else target.renamed(name)
    taken: dict[str, Filter] = {}
    return Scorer(models, _named_filters(corruptions, taken), _named_filters(defences, taken), feature_shifts)


def _is_the_same(target: Classifier, member: Classifier, task: Task) -> bool:
    if target.name != member.name:
        return False
    for model in (target, member):
        model.traits(task.probe)
    ours, theirs = model_fingerprint(target), model_fingerprint(member)
    return ours == theirs and (not ours.unreadable or target.network is member.network)


def _named_filters(filters: Sequence[Filter], taken: dict[str, Filter]) -> dict[str, Filter]:
    """A filter that is both a corruption and a defence has one name."""
    named = {}
    for each in filters:
        known = (name for name, other in taken.items() if other.name == each.name and _is_one_filter(each, other))
        name = next(known, None) or _free(each.name, [*taken, *COLUMNS])
        named[name] = taken[name] = each
    return named


def _is_one_filter(first: Filter, second: Filter) -> bool:
    if first.network is second.network:
        return True
    found = fingerprint(first)
    return found == fingerprint(second) and not found.unreadable


def _free(name: str, taken: Collection[str]) -> str:
    return name if name not in taken else next(f"{name}#{n}" for n in count(2) if f"{name}#{n}" not in taken)

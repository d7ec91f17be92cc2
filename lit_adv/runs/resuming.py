"""Whether a folder's finished work fits a new command, and which of its scores still hold."""

import hashlib
import math
from collections.abc import Collection, Iterator
from pathlib import Path

from pydantic import JsonValue

from lit_adv.core.errors import InputError, some
from lit_adv.runs.schema import AttackFacts, Manifest, ModelFacts, Record

_UNRECORDED = "an earlier release began it, which kept no record of the code of"


class OtherRun(InputError):
    """The folder's finished images are not those that the command would make."""


def differences(old: Manifest, new: Manifest, unreadable: Collection[str]) -> Iterator[str]:
    """Each reason why the folder's images are not those that the new command would make."""
    before, now = old.attack, new.attack
    if before.class_path != now.class_path:
        yield f"the attack was {before.name} and is now {now.name}"
        return
    yield from _changed_attack(before, now)
    if before.surrogates != now.surrogates:
        yield f"surrogate was {' + '.join(before.surrogates)} and is now {' + '.join(now.surrogates)}"
    else:
        yield from filter(None, (model_change(name, old.models[name], new.models[name]) for name in now.surrogates))
    for name in sorted(old.framing.keys() | new.framing.keys()):
        if old.framing.get(name) != new.framing.get(name):
            yield f"{name} was {old.framing.get(name, 'not set')} and is now {new.framing.get(name, 'not set')}"
    if old.snapshots != new.snapshots:
        yield f"snapshots was {old.snapshots} and is now {new.snapshots}"
    yield from _changed_inputs(old, new, set(unreadable))


def _changed_attack(before: AttackFacts, now: AttackFacts) -> Iterator[str]:
    for name, value in now.settings.items():
        if (name in now.weights and name in before.weights) or name == "surrogate":
            continue  # a path may be spelled in many ways, so what it holds is compared
        # A setting that a later release adds is absent from the folder, and harmless at its default.
        if before.settings.get(name, None if name in now.changed else value) != value:
            yield f"{name} was {before.settings.get(name)} and is now {value}"
    for name in sorted(before.weights.keys() & now.weights.keys()):
        if before.weights[name] != now.weights[name]:
            yield f"the weights of {name} have changed"
    if before.layers != now.layers:
        yield f"the layers were {before.layers} and are now {now.layers}"
    for name in sorted(before.recipes.keys() | now.recipes.keys()):
        if (was := before.recipes.get(name, 1)) != (recipe := now.recipes.get(name, 1)):
            yield f"it was begun under recipe {was} of {name}, and recipe {recipe} makes other images"
    if before.code != now.code:
        yield f"the code of {now.name} has changed" if before.code else f"{_UNRECORDED} {now.name}"


def model_change(name: str, before: ModelFacts, now: ModelFacts) -> str | None:
    if before.fingerprint is None or before.fingerprint != now.fingerprint:
        if before.digest != now.digest:
            return f"the weights of {name} have changed"
        if before.fingerprint:
            return f"the code or structure of {name} has changed"
        return f"{_UNRECORDED} {name}" if now.own_code or now.opaque or now.random else None
    # Within what another device or 16 bits on a server would change.
    alike = len(before.response) == len(now.response) and all(
        math.isclose(*pair, rel_tol=0.01, abs_tol=0.01) for pair in zip(before.response, now.response, strict=True)
    )
    return None if alike else answers_differently(name)


def answers_differently(name: str) -> str:
    return f"{name} no longer gives the same answers"


def _changed_inputs(old: Manifest, new: Manifest, unreadable: set[str]) -> Iterator[str]:
    before, now = old.inputs, new.inputs
    # An image that could not be read may be mended or removed, and under a limit another takes its place.
    if gone := sorted(before.keys() - now.keys() - unreadable):
        yield f"the input images no longer include {some(gone)}"
    limit_raised = old.limit is not None and (new.limit or math.inf) > old.limit
    added = sorted(now.keys() - before.keys())
    if len(added) > len(unreadable & before.keys() - now.keys()) and not limit_raised:
        yield f"the input images now also include {some(added)}"
    kept = [name for name in before if name in now and name not in unreadable]
    if edited := [name for name in kept if before[name][1] != now[name][1]]:
        yield f"the input image has changed for {some(edited)}"
    if relabelled := [name for name in kept if before[name][2:] != now[name][2:]]:
        yield f"the label or target has changed for {some(relabelled)}"


def never_attacked(record: Record, attack: AttackFacts) -> bool:
    """Release 0.1 returned an image as it was if a confident model's gradient rounded to zero."""
    unchanged = record.quality.linf == 0 or record.quality.ssim == record.quality.baseline_ssim
    may_be_unchanged = attack.settings.get("eps") == 0 or record.cost.passes == 0
    return record.stalled is None and unchanged and not may_be_unchanged


def file_digest(path: Path) -> str:
    """Of a file, or of the files directly in a folder. What is not there has the digest of nothing."""
    digest = hashlib.sha256()
    for each in filter(Path.is_file, sorted(path.iterdir()) if path.is_dir() else [path]):
        with each.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()[:16]


def doubtful(old: Manifest, new: Manifest) -> list[str]:
    """The earlier models and filters that the new command does not name, and whose scores cannot be carried over."""

    def is_doubtful(model: ModelFacts) -> bool:
        overwritten = any(file_digest(Path(path)) != digest for path, digest in model.files.items())
        return overwritten or model.opaque or (model.fingerprint is None and model.weights == "module")

    models = [name for name in old.targets if name not in new.models and is_doubtful(old.models[name])]
    return models + [name for name in _unnamed_own_filters(old, new) if name not in old.filters]


def _unnamed_own_filters(old: Manifest, new: Manifest) -> list[str]:
    filters = dict.fromkeys(old.corruptions + old.defences)
    return [name for name in filters if name in old.weights and name not in new.weights]


def merged(old: Manifest, new: Manifest, stale: Collection[str]) -> Manifest:
    """The new manifest, still listing the models and filters that earlier commands scored, unless `stale`."""
    models = {name: facts for name, facts in old.models.items() if name in new.models or name not in stale}
    for name, facts in new.models.items():
        # The first response stays, so that small changes cannot add up unseen.
        keeps_response = name in old.models and name not in stale and old.models[name].response
        models[name] = facts.model_copy(update={"response": old.models[name].response}) if keeps_response else facts
    carried = [*(name for name in old.models if name not in new.models), *_unnamed_own_filters(old, new)]

    def listed(before: list[str], now: list[str]) -> list[str]:
        return [name for name in dict.fromkeys(before + now) if name in now or name not in stale]

    return new.model_copy(
        update={
            "attack": new.attack.model_copy(update={"settings": _as_first_typed(old.attack, new.attack)}),
            "models": models,
            "weights": {name: each for name, each in old.weights.items() if name not in stale} | new.weights,
            "corruptions": listed(old.corruptions, new.corruptions),
            "defences": listed(old.defences, new.defences),
            "filters": old.filters | new.filters,
            "carried_over": [name for name in carried if name not in stale],
        }
    )


def _as_first_typed(before: AttackFacts, now: AttackFacts) -> dict[str, JsonValue]:
    paths = ["surrogate", *now.weights]
    return now.settings | {name: before.settings[name] for name in paths if name in before.settings}

"""A command as `run.json` and `config.yaml` record it."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from types import SimpleNamespace

from torch import Tensor

from lit_adv.attacks.base import Attack
from lit_adv.attacks.task import Task
from lit_adv.evaluation.scoring import Scorer
from lit_adv.models.bytecode import own_attributes
from lit_adv.models.classifier import Classifier
from lit_adv.models.fingerprint import fingerprint
from lit_adv.models.identity import filter_fingerprint, identify
from lit_adv.models.kinship import is_white_box
from lit_adv.models.loading.names import parse_name
from lit_adv.runs.resuming import file_digest
from lit_adv.runs.schema import AttackFacts, Manifest, ModelFacts

#: These are identified as models.
_MODEL_SETTINGS = ("surrogate", "defence")


def describe(attack: Attack, task: Task, scorer: Scorer, label: str | None, snapshots: list[int]) -> Manifest:
    facts = describe_attack(attack, task.probe)
    models = {name: _describe_model(model, attack.members, task.probe) for name, model in scorer.models.items()}
    named_filters = {**scorer.corruptions, **scorer.defences}.items()
    filters = {name: filter_fingerprint(each, task.probe) for name, each in named_filters if each.network is not None}
    return Manifest.model_validate(
        {
            "attack": facts,
            "framing": task.framing,
            "weights": {name: each.digest for name, each in models.items()} | facts.weights | filters,
            "models": models,
            "corruptions": list(scorer.corruptions),
            "defences": list(scorer.defences),
            "filters": filters,
            "limit": task.data.limit,
            "notes": task.notes,
            "label": label,
            "snapshots": snapshots,
            "feature_shifts": scorer.feature_shifts,
            "perceptual": scorer.perceptual is not None,
            "class_names": task.class_names,
            "inputs": {each.id: each[1:] for each in task.inputs},
        }
    )


def describe_attack(attack: Attack, probe: Tensor) -> AttackFacts:
    layers, config = attack.layers(probe), attack.config()
    recipes = {base.__name__: vars(base).get("recipe", 1) for base in type(attack).__mro__}
    return AttackFacts(
        name=type(attack).__name__,
        variant=attack.variant(),
        class_path=config["class_path"],
        surrogates=[member.name for member in attack.members],
        layers=layers,
        depth=attack.members[0].anatomy(probe).depth(layers[0]) if layers[0] else 1.0,
        steps=attack.planned_steps,
        settings=json.loads(json.dumps(config["init_args"])),  # as they will be read back
        changed=list(attack.changed_settings()),
        weights=attack.weights(),
        recipes={name: recipe for name, recipe in recipes.items() if recipe != 1},
        code=_own_code(attack),
    )


def _own_code(attack: Attack) -> str | None:
    """Settings that are plain values are compared by name, and so are left out."""
    settings = {field.name: getattr(attack, field.name) for field in fields(attack)}  # type: ignore[arg-type]
    parts = {name: value for name, value in settings.items() if name not in _MODEL_SETTINGS and not _is_plain(value)}
    state = {name: value for name, value in own_attributes(attack).items() if name not in settings}
    found = fingerprint((type(attack), parts, SimpleNamespace(**state)), without=[attack])
    return found.digest if found.own_code else None


def _is_plain(value: object) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | os.PathLike | None)


def _describe_model(model: Classifier, surrogates: Sequence[Classifier], probe: Tensor) -> ModelFacts:
    identity, preprocessing = identify(model, probe), model.preprocessing
    return ModelFacts(
        white_box=any(is_white_box(model, surrogate, probe) for surrogate in surrogates),
        weights=model.weights,
        size=list(preprocessing.size) if isinstance(preprocessing.size, tuple) else preprocessing.size,
        mean=list(preprocessing.mean),
        std=list(preprocessing.std),
        random=model.is_random(probe),
        source=model.source,
        files=model.remember("files", lambda: _local_files(model.source)),
        **asdict(identity),
    )


def _local_files(source: str | None) -> dict[str, str]:
    name = parse_name(source) if source else None
    paths = filter(None, (Path(name.place), name.checkpoint)) if name else ()
    return {str(path): file_digest(path) for path in paths if path.is_absolute() and path.exists()}


def _source(name: str, facts: ModelFacts) -> str:
    # Release 0.1 recorded only the name.
    return facts.source or (_from_python(name) if facts.fingerprint else name)


def _from_python(name: str) -> str:
    """Loads nothing, where a module's bare name might load other weights."""
    return f"<{name}, given from Python>"


def repeating_config(attack: Attack, task: Task, manifest: Manifest, out: Path) -> dict[str, object]:
    """What `lit-adv test --config` needs to repeat the run from any working directory."""
    model, models = attack.config(), manifest.models
    settings = model["init_args"]
    sources = [_source(name, models[name]) for name in manifest.attack.surrogates]
    settings["surrogate"] = [*sources] if isinstance(settings["surrogate"], list) else sources[0]
    for name in manifest.attack.weights.keys() & settings.keys():
        if isinstance(given := settings[name], str) and os.path.exists(path := os.path.expanduser(given)):
            settings[name] = os.path.abspath(path)
    scoring = manifest.model_dump(
        include={"corruptions", "defences", "snapshots", "feature_shifts", "perceptual", "label"}
    )
    own_code = manifest.attack.code or manifest.filters or any(each.own_code for each in models.values())
    return {
        "model": model,
        "data": task.settings | ({} if task.repeatable else {"root": _from_python("the data")}),
        "eval": {"targets": [_source(name, models[name]) for name in manifest.targets], **scoring},
        "out": str(out),
        **({"import_from": [os.getcwd()]} if own_code else {}),
    }

"""From a file as any release wrote it to today's schema."""

from contextlib import suppress
from pathlib import Path

import yaml
from pydantic import JsonValue, TypeAdapter

from lit_adv.core.errors import InputError
from lit_adv.runs.results import Results
from lit_adv.runs.schema import FORMAT, Manifest

Stored = dict[str, JsonValue]
_RESULTS = TypeAdapter(Results)
_ADDED_TO_RESULTS: Stored = {
    "run_digest": None,
    "reused": 0,
    "stalled": None,
    "drew": None,
    "carried_over": [],
    "notes": [],
}
_ADDED_TO_MODEL: Stored = {"random": False, "code": None}


def manifest_from(stored: Stored, path: Path) -> Manifest:
    _refuse_later(stored, path)
    if "limit" not in stored:
        # Release 0.1 kept it only here.
        with suppress(OSError, yaml.YAMLError, KeyError, TypeError):
            stored["limit"] = yaml.safe_load(path.with_name("config.yaml").read_bytes())["data"]["limit"]
    return Manifest.model_validate({**stored, "attack": _attack(stored)})


def results_from(stored: Stored, path: Path) -> Results:
    _refuse_later(stored, path)
    models = {name: _ADDED_TO_MODEL | _section(each) for name, each in _section(stored["models"]).items()}
    return _RESULTS.validate_python({**_ADDED_TO_RESULTS, **stored, "models": models, "attack": _attack(stored)})


def _attack(stored: Stored) -> Stored:
    attack = _section(stored["attack"])
    return {"steps": _section(attack["settings"]).get("steps", 1), "recipes": {}, "code": None, **attack}


def _section(value: JsonValue) -> Stored:
    if not isinstance(value, dict):
        raise TypeError(f"expected an object, not {value!r}")
    return value


def _refuse_later(stored: Stored, path: Path) -> None:
    if isinstance(written := stored["format"], int) and written > FORMAT:
        raise InputError(f"{path} has format {written}, from a later release. Upgrade lit-adv.")

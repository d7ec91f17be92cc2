"""Finished runs that may stand in one table, and the names that tell them apart."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import JsonValue

from lit_adv.core.errors import InputError
from lit_adv.core.files import RUN_MARKER
from lit_adv.reporting.run_table import attack_name
from lit_adv.runs.folder import RESULTS, RunFolder
from lit_adv.runs.results import ModelResults, Results
from lit_adv.runs.schema import Record


@dataclass
class Run:
    path: Path
    results: Results

    @property
    def surrogate(self) -> str:
        return " + ".join(self.results["attack"]["surrogates"])

    @cached_property
    def settings(self) -> dict[str, JsonValue]:
        return {name: value for name, value in self.results["attack"]["settings"].items() if name != "surrogate"}

    @property
    def models(self) -> dict[str, ModelResults]:
        return self.results["models"]

    @cached_property
    def records(self) -> list[Record]:
        """In an order that all runs on these images share, whatever their files are called. Empty if any is lost."""
        folder = RunFolder(self.path)
        inputs, records = manifest.inputs if (manifest := folder.manifest()) else {}, folder.records()
        if len(inputs) != self.results["images"] or inputs.keys() - records.keys():
            return []
        return [records[name] for name in sorted(inputs, key=lambda name: (inputs[name][1:3], name))]


def load_runs(folders: Sequence[str | os.PathLike[str]]) -> tuple[list[Run], list[Path]]:
    """The finished runs in and below some folders, and the folders of the unfinished ones."""
    paths: dict[Path, None] = {}
    for folder in map(Path, folders):
        if not (found := _run_folders(folder.expanduser())):
            raise InputError(f"Found no run in {folder}.")
        paths |= dict.fromkeys(found)
    loaded = {path: RunFolder(path).results() for path in paths}
    runs = [Run(path, results) for path, results in loaded.items() if results]
    if not runs:
        raise InputError(f"The run in {next(iter(paths))} is not finished. Its own command resumes it.")
    _refuse_mixtures(runs)
    return runs, [path for path, results in loaded.items() if not results]


def _run_folders(top: Path) -> list[Path]:
    found = []
    for parent, folders, files in os.walk(top):
        folders.sort()
        if RUN_MARKER in files or RESULTS in files:
            found.append(Path(parent).resolve())
            folders.clear()
    return found


def _refuse_mixtures(runs: list[Run]) -> None:
    first: dict[str, tuple[Run, str]] = {}
    for run in runs:
        data, attack = run.results["data"], run.results["attack"]
        facts = {"different images, or images of another size or crop": data["images_digest"]}
        facts |= {f"different weights for {name}": model["digest"] for name, model in run.models.items()}
        facts |= {f"different code for {name}": model["code"] for name, model in run.models.items() if model["code"]}
        if "vae" in run.settings and "vae" in attack["weights"]:
            facts[f"different weights for {run.settings['vae']}"] = attack["weights"]["vae"]
        facts["different kinds of label"] = data["labels"]
        if data["labels"] == "given":
            facts["different labels"] = data["labels_digest"]
        for difference, value in facts.items():
            other, expected = first.setdefault(difference, (run, value))
            if value != expected:
                raise InputError(f"{other.path} and {run.path} have {difference}, so they cannot share a table.")


def shared_settings(runs: Sequence[Run]) -> dict[str, JsonValue]:
    """The settings that every run has changed to the same value."""
    changed = [
        {name: run.settings[name] for name in run.results["attack"]["changed"] if name != "surrogate"} for run in runs
    ]
    return {name: value for name, value in changed[0].items() if all((name, value) in each.items() for each in changed)}


def run_label(run: Run, runs: Sequence[Run], without: Collection[str] = ()) -> str:
    """The attack's name with the settings that set it apart from its defaults or from its namesakes."""
    name = attack_name(run.results)
    namesakes = [other for other in runs if attack_name(other.results) == name]
    shown = {key for key in run.settings if any(_differs(other, run, key) for other in namesakes)}
    if not run.results["label"]:
        shown |= set(run.results["attack"]["changed"]) - set(shared_settings(runs))
    hidden = {*without, *(["aligned"] if run.results["attack"]["variant"] else [])}
    details = [setting_text(key, value) for key, value in run.settings.items() if key in shown - hidden]
    if any(version(other) != version(run) for other in namesakes):
        details.append(f"as in {run.path.name}")
    return ", ".join([name, *details])


def _differs(other: Run, run: Run, setting: str) -> bool:
    # A run from before the setting existed had its default.
    if setting not in other.settings:
        return setting in run.results["attack"]["changed"]
    return other.settings[setting] != run.settings[setting]


def version(run: Run) -> object:
    return run.results["attack"]["recipes"], run.results["attack"]["code"]


def setting_text(name: str, value: JsonValue) -> str:
    return name if value is True else f"{name} {value_text(name, value)}"


def value_text(name: str, value: JsonValue) -> str:
    if isinstance(value, list):
        return "+".join(value_text(name, item) for item in value) or "none"
    if isinstance(value, dict):
        return str(value.get("class_path", value)).rpartition(".")[2]
    if isinstance(value, float):
        in_levels = name in ("eps", "step_size") and 0 < value < 1 and abs(value * 2550 - round(value * 2550)) < 1e-6
        return f"{value * 255:g}/255" if in_levels else f"{value:g}"
    return str(value)

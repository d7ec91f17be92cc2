"""Opening a run folder for a command, and completing it. Only the first rank does either."""

from collections.abc import Callable, Iterable
from typing import Any

import yaml
from torch import Tensor

from lit_adv.attacks.base import Attack
from lit_adv.core.batch import UNKNOWN
from lit_adv.core.errors import InputError, RunError, some
from lit_adv.data.dataset import SampleSet
from lit_adv.data.images import RUN_MARKER
from lit_adv.data.module import ImageNetSubset
from lit_adv.evaluation.scoring import Scorer
from lit_adv.evaluation.summary import Results, summarise
from lit_adv.models import identity
from lit_adv.runs.folder import FORMAT, RESULTS, Record, RunFolder
from lit_adv.runs.manifest import Manifest, differences, merged
from lit_adv.runs.spreadsheet import csv_lines, sample_rows


def describe(attack: Attack, probe: Tensor, data: ImageNetSubset, dataset: SampleSet, scorer: Scorer) -> Manifest:
    layers = attack.layers(probe)
    config, signatures = attack.config(), {identity.signature(member) for member in attack.members}
    targets = dataset.target_classes if attack.targeted else [UNKNOWN] * len(dataset)
    inputs = zip(dataset.samples, data.inspected, dataset.labels, targets, strict=True)
    own_filters = {
        each.name: identity.weights_digest(each.network, repr(each.network))
        for each in (*scorer.corruptions, *scorer.defences)
        if each.network
    }
    return {
        "format": FORMAT,
        "attack": {
            "name": type(attack).__name__,
            "variant": attack.variant(),
            "class_path": config["class_path"],
            "surrogates": [member.name for member in attack.members],
            "layers": layers,
            "depth": attack.members[0].anatomy(probe).depth(layers[0]) if layers[0] else 1.0,
            "steps": attack.planned_steps,
            "settings": config["init_args"],
            "changed": list(attack.changed_settings()),
            "weights": attack.weights(),
        },
        "framing": {"size": dataset.size, "resize": data.resize, "crop_fraction": data.crop_fraction},
        "weights": {model.name: identity.digest(model) for model in scorer.models} | attack.weights() | own_filters,
        "models": {
            model.name: {"white_box": identity.signature(model) in signatures, **identity.describe(model)}
            for model in scorer.models
        },
        "corruptions": [each.name for each in scorer.corruptions],
        "defences": [each.name for each in scorer.defences],
        "inputs": {sample.id: [sample.file, digest, label, target] for sample, (digest, _), label, target in inputs},
    }


def _earlier(folder: RunFolder, manifest: Manifest, records: dict[str, Record]) -> Manifest | None:
    """The manifest of the folder's finished images, if it has any. They must be this command's."""
    old = folder.read_json(RUN_MARKER)
    if not old or not any("files" in record for record in records.values()):
        return None
    if found := list(differences(old, manifest, records)):
        raise InputError(f"{folder.path} holds another run: {'; '.join(found)}. Choose another --out.")
    return old


def is_finished(folder: RunFolder, manifest: Manifest, scorer: Scorer) -> bool:
    """Whether the command has nothing left to do in the folder."""
    records = folder.records()
    old, results = _earlier(folder, manifest, records), folder.read_json(RESULTS)
    if not (old and results and results["label"] == manifest["label"]):
        return False
    # Records of a later command may be complete while its summary was never written.
    summarised = (folder.path / RESULTS).stat().st_mtime_ns >= (folder.path / RUN_MARKER).stat().st_mtime_ns
    return summarised and all(
        name in records and not scorer.lacks(records[name]) and (folder.path / "images" / f"{name}.png").exists()
        for name in manifest["inputs"]
    )


def begin(folder: RunFolder, manifest: Manifest, config: dict[str, Any]) -> Manifest:
    """Claim the folder, or refuse it if its finished images are not this command's."""
    folder.lock()
    try:
        if old := _earlier(folder, manifest, folder.records()):
            manifest = merged(old, manifest)
        folder.compact()
        folder.write_json(RUN_MARKER, manifest)
        targets = [name for name in manifest["models"] if name not in manifest["attack"]["surrogates"]]
        scoring = {key: manifest[key] for key in ("corruptions", "defences", "snapshots", "feature_shifts", "label")}
        config = config | {"eval": {"targets": targets, **scoring}}
        folder.write_text("config.yaml", [yaml.safe_dump(config, sort_keys=False, allow_unicode=True)])
    except BaseException:
        folder.unlock()
        raise
    return manifest


def complete(folder: RunFolder, manifest: Manifest, listeners: Iterable[Callable[[Results], None]]) -> Results:
    """Write the summaries, `results.json` last."""
    stored = folder.compact()
    records = [stored[name] for name in manifest["inputs"] if name in stored]
    if unreadable := [record["unreadable"].rstrip(".") for record in records if "unreadable" in record]:
        raise InputError(
            f"{some(unreadable)}. The other {len(records) - len(unreadable)} images are finished: "
            "mend or remove what could not be read, and run the same command again."
        )
    if len(records) < len(manifest["inputs"]):
        raise RunError(
            f"Only {len(records)} of {len(manifest['inputs'])} images are finished, so there is no table. "
            "For fewer images use --data.limit. With several nodes, all must share the --out folder."
        )
    results = summarise(manifest, records)
    folder.write_text("samples.csv", csv_lines(sample_rows(manifest, records)))
    for listener in listeners:
        listener(results)
    folder.write_json(RESULTS, results)
    return results

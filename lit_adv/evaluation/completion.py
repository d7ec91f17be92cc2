"""Ends a run with its summaries, or with the reason why it has none. Only the first rank does this."""

from statistics import fmean

from torch import Tensor

from lit_adv.core.errors import InputError, RunError, some
from lit_adv.evaluation.perceptual import BACKBONES, fid
from lit_adv.evaluation.summary import summarise
from lit_adv.runs.folder import RESULTS, RunFolder
from lit_adv.runs.schema import FEATURES, Manifest, Record, Unreadable
from lit_adv.runs.spreadsheet import csv_lines, sample_rows
from lit_adv.runs.writer import read_features

#: The share of images without a gradient above which a table would mislead.
MOST_STALLED = 0.1


def complete(folder: RunFolder, manifest: Manifest, reused: int) -> None:
    stored = folder.compact()
    entries = [stored[name] for name in manifest.inputs if name in stored]
    records = [entry for entry in entries if isinstance(entry, Record)]
    if unreadable := [entry.unreadable.rstrip(".") for entry in entries if isinstance(entry, Unreadable)]:
        raise InputError(
            f"{some(unreadable)}. The other {len(records)} images are finished: "
            "mend or remove what could not be read, and run the same command again."
        )
    named = [name for name in manifest.models if name not in manifest.carried_over]
    scored = sum(all("adversarial" in record.predictions.get(name, ()) for name in named) for record in records)
    if scored < len(manifest.inputs):
        raise RunError(
            f"Only {scored} of {len(manifest.inputs)} images are finished, so there is no table. "
            "For fewer images use --data.limit. With several nodes, all must share the --out folder."
        )
    if (stalled := sum(bool(record.stalled) for record in records)) > MOST_STALLED * len(records):
        raise InputError(
            f"{' + '.join(manifest.attack.surrogates)} gives no gradient on {stalled} of {len(records)} images, so "
            f"{manifest.attack.name} could not attack them and there is no table. That does not make the model "
            "robust: lit-adv audit attacks it by other means."
        )
    results = summarise(manifest, records, reused)
    if len(distances := [each.quality.lpips for each in records if each.quality.lpips is not None]) == len(records):
        features = (_features(folder, record) for record in records)
        results["quality"] |= {"lpips": fmean(distances), "fid": fid(features)}  # type: ignore[typeddict-item]
        results["backbones"] = BACKBONES
    folder.write_text("samples.csv", csv_lines(sample_rows(manifest, records)))
    folder.write_json(RESULTS, results)


def _features(folder: RunFolder, record: Record) -> Tensor:
    if not (content := folder.read_png(FEATURES, record)):
        raise RunError(f"{FEATURES}/{record.id}.npy changed during the run. The same command measures it again.")
    return read_features(content)

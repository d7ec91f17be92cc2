"""`examples.png`: a few images under a few attacks, with what each model makes of them."""

from pathlib import Path

import numpy as np
from PIL import Image

from lit_adv.core.errors import InputError
from lit_adv.reporting.runs import Run
from lit_adv.reporting.sheets import FOOLED, INK, RIGHT, Tile, perturbation_tile, sheet
from lit_adv.reporting.transfer import TransferTable
from lit_adv.runs.folder import RunFolder
from lit_adv.runs.schema import Record

_ATTACKS, _IMAGES = 3, 4


def examples(table: TransferTable) -> Image.Image | None:
    """Images of different classes under up to three different attacks, each beside its perturbation."""
    first = table.rows[0].first
    by_attack = {
        row.first.results["attack"]["name"]: row for row in table.rows if row.first.surrogate == first.surrogate
    }
    pictured = {
        row: {record.id: record for record in row.first.records} for row in list(by_attack.values())[-_ATTACKS:]
    }
    classes = manifest.class_names if (manifest := RunFolder(first.path).manifest()) else []

    def named(index: int) -> str:
        return classes[index] if 0 <= index < len(classes) else f"class {index}"

    def verdicts(run: Run, record: Record, column: str) -> list[tuple[str, str]]:
        guesses = {table.names.model(model): record.predictions[model][column] for model in run.models}
        return [(f"{name}: {named(each)}", RIGHT if each == record.label else FOOLED) for name, each in guesses.items()]

    def is_saved(name: str) -> bool:
        paths = [_path(first, "clean", name), *(_path(row.first, "images", name) for row in pictured)]
        return all(name in records for records in pictured.values()) and all(map(Path.is_file, paths))

    rows = []
    for record in _of_different_classes(
        [each for each in first.records if "clean" in each.files and is_saved(each.id)]
    ):
        clean = _picture(_path(first, "clean", record.id))
        tiles = [Tile(clean, [(f"clean, labelled {named(record.label)}", INK), *verdicts(first, record, "clean")])]
        for row, records in pictured.items():
            images, own = _picture(_path(row.first, "images", record.id)), records[record.id]
            title = table.names.attack(row) + ("" if own.target is None else f", aimed at {named(own.target)}")
            tiles.append(Tile(images, [(title, INK), *verdicts(row.first, own, "adversarial")]))
            tiles.append(perturbation_tile(images, clean))
        rows.append(tiles)
    return sheet(rows) if rows else None


def _of_different_classes(records: list[Record]) -> list[Record]:
    records = sorted(records, key=lambda record: record.id)
    turns = {each.id: [other.label for other in records[:at]].count(each.label) for at, each in enumerate(records)}
    return sorted(records, key=lambda record: turns[record.id])[:_IMAGES]


def _path(run: Run, kind: str, name: str) -> Path:
    return run.path / kind / f"{name}.png"


def _picture(path: Path) -> np.ndarray:
    try:
        with Image.open(path) as image:
            return np.asarray(image.convert("RGB"), np.float32).transpose(2, 0, 1) / 255
    except OSError as error:
        raise InputError(f"Cannot read {path}. The command that made its run mends it.") from error

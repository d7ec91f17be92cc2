"""Whether a model that cannot be read, such as a service, is still the one that scored a run's images."""

import math
from collections.abc import Mapping

import torch

from lit_adv.core.draws import Draws
from lit_adv.core.pixels import from_levels
from lit_adv.models.classifier import Classifier
from lit_adv.runs.folder import RunFolder
from lit_adv.runs.schema import Record
from lit_adv.runs.writer import read_levels

_IMAGES, _BATCH, _DEVIATIONS = 64, 8, 2.5


def repeats_answers(
    model: Classifier, name: str, folder: RunFolder, records: Mapping[str, Record], device: torch.device
) -> bool:
    """A random model may disagree with its recorded answers about as often as with itself."""
    saved, missed, by_chance, random = _saved_answers(name, folder, records), 0, 0, False
    for first in range(0, len(saved), _BATCH):
        contents, recorded = zip(*saved[first : first + _BATCH], strict=True)
        images = from_levels(torch.stack([read_levels(content) for content in contents])).to(device)
        answers = model.predict(images)
        missed += int((answers != answers.new_tensor(recorded)).sum())
        if random := model.is_random(images):
            by_chance += int((answers != model.predict(images, Draws.for_images(images, 1))).sum())
    return missed <= by_chance + random * _DEVIATIONS * math.sqrt(missed + by_chance)


def _saved_answers(name: str, folder: RunFolder, records: Mapping[str, Record]) -> list[tuple[bytes, int]]:
    """Adversarial images from all over the run, and the clean ones that it keeps."""
    scored = [record for record in records.values() if "adversarial" in record.predictions.get(name, ())]
    wanted = [("images", "adversarial", each) for each in scored[:: max(1, len(scored) // _IMAGES)][:_IMAGES]]
    wanted += [("clean", "clean", each) for each in scored if "clean" in each.files]
    return [
        (content, record.predictions[name][column])
        for kind, column, record in wanted
        if (content := folder.read_png(kind, record))
    ]

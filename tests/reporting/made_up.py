"""Run folders written from given outcomes, so that a table's figures can be worked out by hand."""

import csv

import numpy as np

from lit_adv.core.files import RUN_MARKER
from lit_adv.evaluation.summary import summarise
from lit_adv.runs.folder import RESULTS, RunFolder
from lit_adv.runs.schema import Cost, Manifest, Quality, Record, defended_clean

IMAGES, DEFENCE = 60, "jpeg:75"
SURROGATES = ["resnet50.a1_in1k", "inception_v3.tv_in1k"]
CNNS = ["resnet18.a1_in1k", "convnext_tiny.fb_in1k", "efficientnet_b0.ra_in1k", "mobilenetv3_large_100.ra_in1k"]
VITS = ["vit_base_patch16_224.augreg2_in21k_ft_in1k", "swin_tiny_patch4_window7_224.ms_in1k"]
#: Which images each model gets right when they are clean.
RIGHT = dict(zip(SURROGATES + CNNS + VITS, np.random.default_rng(0).random((8, IMAGES)) < 0.85, strict=True))


def made_up(path, attack, rate, surrogate=SURROGATES[0], targets=CNNS + VITS, defended=False, prefix="", **settings):
    """Returns which images each model gets wrong under attack, and each image's L2 distance."""
    settings = {"surrogate": surrogate, "targeted": False, "seed": 0, "eps": 16 / 255} | settings
    generator = np.random.default_rng([settings["seed"], int(1000 * rate)])
    weak, l2 = generator.random(IMAGES), rate + generator.random(IMAGES)
    wrong = {name: (weak + generator.random(IMAGES)) / 2 < rate for name in (surrogate, *targets)}
    records = []
    for index in range(IMAGES):
        predictions = {}
        for name, fooled in wrong.items():
            clean, after = int(not RIGHT[name][index]), int(fooled[index])
            predictions[name] = {"clean": clean, "baseline": clean, "adversarial": after}
            predictions[name] |= {DEFENCE: after * (index % 2), defended_clean(DEFENCE): clean}
            predictions[name] |= {"blur:1": after * (index % 3 > 0), "blur:2": after * (index % 3 > 1)}
        # With a prefix, the same images have names that sort the other way round.
        name = f"{prefix}{IMAGES - index:02}" if prefix else f"{index:02}"
        quality = Quality(0.9, 1, 30 - l2[index], l2[index], 0.06)
        records.append(Record(name, 0, None, quality, Cost(10, 0, 10, 1), "float32", predictions, False, drew=True))
    facts = {"size": 224, "mean": [0], "std": [1]}
    manifest = Manifest(
        attack={"name": attack, "class_path": attack, "surrogates": [surrogate], "settings": settings, "changed": []}
        | {"variant": None, "layers": [[]], "depth": 1, "steps": 10, "weights": {}, "recipes": {}, "code": None},
        models={n: facts | {"white_box": n == surrogate, "weights": f"timm/{n}", "digest": n} for n in wrong},
        inputs={record.id: (record.id, f"digest {index}", 0, -1) for index, record in enumerate(records)},
        framing={"size": 224, "resize": "crop", "crop_fraction": 1.0},
        defences=[DEFENCE] * defended,
        corruptions=["blur:1", "blur:2"] * defended,
        **{"weights": {}, "label": None, "snapshots": [], "feature_shifts": False},
    )
    folder = RunFolder(path)
    folder.lock()
    folder.write_json(RUN_MARKER, manifest.model_dump())
    folder.commit(records)
    folder.write_json(RESULTS, summarise(manifest, records, 0))
    folder.unlock()
    return wrong, l2


def lines(path):
    with path.open(encoding="utf-8", newline="") as file:
        return {(line["surrogate"], line["attack"], line["model"]): line for line in csv.DictReader(file)}

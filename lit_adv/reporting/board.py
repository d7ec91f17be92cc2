"""The TensorBoard callback."""

import json
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from lightning.pytorch import Callback, Trainer
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard.summary import hparams, image, scalar

from lit_adv.attacks.outcome import Outcome
from lit_adv.engine.job import Step
from lit_adv.evaluation.callback import PREVIEWS, Evaluation
from lit_adv.evaluation.summary import Results
from lit_adv.reporting.sheets import FOOLED, INK, RIGHT, Tile, perturbation_tile, sheet

_CURVE_POINTS = 10
_SCORES = ("clean_accuracy", "accuracy", "success_rate", "targeted_success_rate", "delta_accuracy", "sdm")


class Board(Callback):
    """Writes TensorBoard events into an `Evaluation`'s folder.

    Curves and sheets show the first images of the first rank, as soon as they are finished.
    """

    def __init__(self, evaluation: Evaluation) -> None:
        self.folder = evaluation.folder
        evaluation.batch_listeners.append(self._add_batch)
        evaluation.result_listeners.append(self._write_results)

    def on_test_start(self, trainer: Trainer, attack: Any) -> None:
        self._room = PREVIEWS if trainer.is_global_zero and not self._file("1-images").exists() else 0
        self._every = max(1, attack.planned_steps // _CURVE_POINTS)
        self._curves: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._sheets: list[np.ndarray] = []
        data: Any = getattr(trainer, "datamodule", None)
        self._names = data.fitted_to(attack.members[0], trainer.strategy.root_device).classes.names

    def on_test_batch_start(
        self, trainer: Trainer, attack: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        attack.watchers.append(self._watch)
        self._watched = set(batch.ids[: self._room])

    def on_test_batch_end(
        self, trainer: Trainer, attack: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        attack.watchers.remove(self._watch)

    def _watch(self, step: Step) -> None:
        if not (count := len(self._watched.intersection(step.job.ids))):
            return
        self._curves["steps/loss"][step.index] += step.loss[:count].tolist()
        if step.index == 0:
            self._right = step.job.surrogate.peek(step.job.images[:count]) == step.job.labels[:count]
        if step.index % self._every == 0 and self._right.any():
            on_class = step.job.surrogate.peek(step.preview[:count]) == step.job.classes[:count]
            succeeded = ~on_class if step.job.target_classes is None else on_class
            self._curves["steps/surrogate_success"][step.index] += succeeded[self._right].tolist()

    def _add_batch(self, outcome: Outcome) -> None:
        if not (count := min(self._room, len(outcome.ids))):
            return
        self._room -= count
        self._sheets += [np.array(sheet([self._tiles(outcome, row)])) for row in range(count)]
        if self._room == 0:
            self._write_examples()

    def _write_examples(self) -> None:
        curves = [
            (tag, index, values) for tag, curve in self._curves.items() for index, values in sorted(curve.items())
        ]
        # A tag each, because TensorBoard shows one image per tag and step.
        sheets = [(0, image(f"examples/{n}", pixels, dataformats="HWC")) for n, pixels in enumerate(self._sheets, 1)]
        self._write("1-images", [(index, scalar(tag, fmean(values))) for tag, index, values in curves] + sheets)
        self._sheets = []

    def _tiles(self, outcome: Outcome, row: int) -> list[Tile]:
        label = int(outcome.labels[row])

        def verdicts(kind: str) -> list[tuple[str, str]]:
            guesses = {model: int(columns[kind][row]) for model, columns in outcome.predictions.items()}
            return [
                (f"{model}: {self._names[guess]}", RIGHT if guess == label else FOOLED)
                for model, guess in guesses.items()
            ]

        aim = "" if outcome.target_classes is None else f", aimed at {self._names[int(outcome.target_classes[row])]}"
        difference = perturbation_tile(outcome.images[row], outcome.clean[row])
        difference.caption = [
            *difference.caption,
            (outcome.ids[row], INK),
            (f"SSIM {outcome.ssim['adversarial'][row]:.3f}", INK),
        ]
        return [
            Tile(outcome.clean[row], [(f"clean, labelled {self._names[label]}", INK), *verdicts("clean")]),
            Tile(outcome.images[row], [(f"adversarial{aim}", INK), *verdicts("adversarial")]),
            difference,
        ]

    def _write_results(self, results: Results) -> None:
        if self._sheets:
            self._write_examples()
        scores = {f"quality/{name}": results["quality"][name] for name in ("ssim", "psnr", "l2", "linf")}
        scores |= {
            "transfer/success_rate": results["transfer"]["success_rate"],
            "cost/passes": results["passes_per_image"],
        }
        for model, found in results["models"].items():
            scores |= {f"{name}/{model}": found.get(name) for name in _SCORES}
            scores |= {f"destruction_rate/{model}/{name}": rate for name, rate in found["destruction_rate"].items()}
            scores |= {
                f"defended_accuracy/{model}/{name}": each["accuracy"] for name, each in found["defences"].items()
            }
        scores = {tag: value for tag, value in scores.items() if value is not None}
        settings = {"attack": results["attack"]["name"], "images": results["images"], **results["attack"]["settings"]}
        flat = {
            key: value if isinstance(value, str | int | float) else json.dumps(value) for key, value in settings.items()
        }
        # Without the first summary, whose list of columns would hide those that only other runs have.
        summaries = [*hparams(flat, scores)[1:], *(scalar(tag, value) for tag, value in scores.items())]
        self._write("2-results", [(0, summary) for summary in summaries])

    def _file(self, part: str) -> Path:
        return self.folder.path / "tensorboard" / f"events.out.tfevents.{part}"

    def _write(self, part: str, summaries: list[tuple[int, Summary]]) -> None:
        """Replace one event file, whole. A SummaryWriter would append from a thread and leave it torn on a kill."""
        events = [Event(wall_time=time.time(), file_version="brain.Event:2")]
        events += [Event(wall_time=time.time(), step=step, summary=summary) for step, summary in summaries]
        with self.folder.creating(str(self._file(part))) as path, path.open("wb") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())

"""The TensorBoard callback."""

import json
import time
from collections import defaultdict
from pathlib import Path
from statistics import fmean

import numpy as np
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.utilities.types import STEP_OUTPUT
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from torch.utils.tensorboard.summary import hparams, image, scalar

from lit_adv.attacks.outcome import Outcome
from lit_adv.core.batch import Batch
from lit_adv.engine.job import Step
from lit_adv.evaluation.callback import PREVIEWS, Evaluation, as_attack, outcome_in
from lit_adv.reporting.sheets import FOOLED, INK, RIGHT, Tile, perturbation_tile, sheet
from lit_adv.runs.results import Results, model_scalars

_CURVE_POINTS = 10


class Board(Callback):
    """Writes TensorBoard events into an `Evaluation`'s folder.

    Curves and sheets show the first images of the first rank, as soon as they are finished.
    """

    def __init__(self, evaluation: Evaluation) -> None:
        self.evaluation = evaluation

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._room = PREVIEWS if trainer.is_global_zero and not self._file("1-images").exists() else 0
        self._every = max(1, as_attack(pl_module).planned_steps // _CURVE_POINTS)
        self._curves: dict[str, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._sheets: list[np.ndarray] = []
        self._names = self.evaluation.task.class_names
        #: By id, whether the surrogate has the clean image right.
        self._right: dict[str, bool] = {}

    def on_test_batch_start(
        self, trainer: Trainer, pl_module: LightningModule, batch: Batch, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        self._watched = set(batch.ids[: self._room])
        if self._watched:
            as_attack(pl_module).watchers.append(self._watch)

    def on_test_batch_end(
        self,
        trainer: Trainer,
        pl_module: LightningModule,
        outputs: STEP_OUTPUT,
        batch: Batch,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        if self._watched:
            as_attack(pl_module).watchers.remove(self._watch)
        if outcome := outcome_in(outputs):
            self._add_batch(outcome)

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            self._write_results(self.evaluation.results)

    def _watch(self, step: Step) -> None:
        """A step may hold any of the batch's images, and some more than once."""
        job = step.job
        if not (rows := [row for row, name in enumerate(job.ids) if name in self._watched]):
            return
        self._curves["steps/loss"][step.index] += step.loss[rows].tolist()
        if new := [row for row in rows if job.ids[row] not in self._right]:
            right = job.surrogate.peek(job.images[new]) == job.labels[new]
            self._right.update(zip([job.ids[row] for row in new], right.tolist(), strict=True))
        if step.index % self._every == 0 and (rows := [row for row in rows if self._right[job.ids[row]]]):
            on_class = job.surrogate.peek(step.preview[rows]) == job.classes[rows]
            succeeded = ~on_class if job.target_classes is None else on_class
            self._curves["steps/surrogate_success"][step.index] += succeeded.tolist()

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
            models = self.evaluation.scorer.models
            guesses = {name: int(outcome.predict(model)[kind][row]) for name, model in models.items()}
            return [
                (f"{model}: {self._name(guess)}", RIGHT if guess == label else FOOLED)
                for model, guess in guesses.items()
            ]

        aim = "" if outcome.target_classes is None else f", aimed at {self._name(int(outcome.target_classes[row]))}"
        difference = perturbation_tile(outcome.images[row], outcome.clean[row])
        difference.caption = [
            *difference.caption,
            (outcome.ids[row], INK),
            (f"SSIM {outcome.ssim['adversarial'][row]:.3f}", INK),
        ]
        return [
            Tile(outcome.clean[row], [(f"clean, labelled {self._name(label)}", INK), *verdicts("clean")]),
            Tile(outcome.images[row], [(f"adversarial{aim}", INK), *verdicts("adversarial")]),
            difference,
        ]

    def _name(self, index: int) -> str:
        # A model that gives only classes may give one that the data does not have.
        return self._names[index] if 0 <= index < len(self._names) else str(index)

    def _write_results(self, results: Results) -> None:
        if self._sheets:
            self._write_examples()
        quality = results["quality"]
        scores = {
            f"quality/{name}": value for name in ("ssim", "psnr", "l2", "linf") if (value := quality[name]) is not None
        }
        scores |= {"cost/passes": results["passes_per_image"], **model_scalars(results)}
        settings = {"attack": results["attack"]["name"], "images": results["images"], **results["attack"]["settings"]}
        flat = {
            key: value if isinstance(value, str | int | float) else json.dumps(value) for key, value in settings.items()
        }
        # Without the first summary, whose list of columns would hide those that only other runs have.
        summaries = [*hparams(flat, scores)[1:], *(scalar(tag, value) for tag, value in scores.items())]
        self._write("2-results", [(0, summary) for summary in summaries])

    def _file(self, part: str) -> Path:
        return self.evaluation.folder.path / "tensorboard" / f"events.out.tfevents.{part}"

    def _write(self, part: str, summaries: list[tuple[int, Summary]]) -> None:
        """Replace one event file, whole. A SummaryWriter would append from a thread and leave it torn on a kill."""
        events = [Event(wall_time=time.time(), file_version="brain.Event:2")]
        events += [Event(wall_time=time.time(), step=step, summary=summary) for step, summary in summaries]
        with self.evaluation.folder.creating(str(self._file(part))) as path, path.open("wb") as file:
            for event in events:
                RecordWriter(file).write(event.SerializeToString())

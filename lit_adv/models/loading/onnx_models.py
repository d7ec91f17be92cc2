"""ONNX files, run by onnxruntime on the CPU. They give scores and no gradient."""

import hashlib
import os
import re
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lit_adv.core.errors import InputError
from lit_adv.models.classifier import Classifier
from lit_adv.models.loading.batches import in_batches
from lit_adv.models.loading.exported import of_program, reading
from lit_adv.models.loading.names import Name

_FORMATS = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
    "tensor(uint8)": torch.uint8,
}

# The protobuf of {key: "location", value: FILE}, with the length of the file's name before it.
_LOCATION = re.compile(rb"\n\x08location\x12([\x01-\x7f])(?=(.{1,127}))", re.DOTALL)


class OnnxNetwork:
    def __init__(self, name: Name) -> None:
        try:
            import onnxruntime
        except ImportError as error:
            raise InputError(f"{name.title} needs onnxruntime. Install it with: pip install 'lit-adv[onnx]'") from error
        self.name = name
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads, settings.log_severity_level = torch.get_num_threads(), 4
        # Its idle threads would otherwise take the cores from torch.
        settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
        with reading(name, "an ONNX model that this onnxruntime can run"):
            self.session = onnxruntime.InferenceSession(name.place, settings, providers=["CPUExecutionProvider"])
        given, *others = self.session.get_inputs()
        if others or len(given.shape) != 4 or given.type not in _FORMATS:
            found = ", ".join(f"{each.name} {each.type} {each.shape}" for each in self.session.get_inputs())
            raise InputError(f"{name.title} must take one batch of images, of N×C×H×W or N×H×W×C, not {found}.")
        self.input, self.dtype = given.name, _FORMATS[given.type]
        self.batch, *shape = (each if isinstance(each, int) and each > 0 else None for each in given.shape)
        self.channels_last = shape[2] in (1, 3) and shape[0] not in (1, 3)
        self.shape = [shape[2], *shape[:2]] if self.channels_last else shape
        self.output = self._scores()
        self._digests = _digests(Path(name.place))

    def identified_by(self) -> object:
        return self._digests, self.output

    def __reduce__(self) -> tuple[object, ...]:
        return OnnxNetwork, (self.name,)

    def _scores(self) -> str:
        """The output that is chosen, or named 'logits', or the only one with a row of numbers per image."""
        outputs, key = self.session.get_outputs(), self.name.options.key
        names = [each.name for each in outputs]
        rows = [each.name for each in outputs if each.type in _FORMATS and len(each.shape) <= 2]
        for choices in ([key],) if key else (names, ["logits"], rows):
            if len(choices) == 1 and choices[0] in names:
                return choices[0]
        raise InputError(
            f"{self.name.title} has the outputs {', '.join(names)}. Choose its scores, as in ':key={names[-1]}'."
        )

    def __call__(self, images: Tensor) -> object:
        images = images.detach().cpu()
        if self.dtype == torch.uint8:
            images = (images * 255).round().clamp(0, 255)
        images = images.permute(0, 2, 3, 1) if self.channels_last else images
        return in_batches(self._run, images.to(self.dtype), self.batch or 1, self.batch)

    def _run(self, images: Tensor) -> Tensor:
        try:
            (scores,) = self.session.run([self.output], {self.input: images.numpy()})
        # Its errors share no base class.
        except Exception as error:
            raise RuntimeError(" ".join(str(error).split())) from error
        return torch.from_numpy(np.atleast_1d(scores))


def _digests(path: Path) -> list[str]:
    """Of the file, and of those beside it that it names, in which a large model keeps its weights."""
    graph, digests = path.read_bytes(), []
    for name in [path.name, *sorted({os.fsdecode(match[2][: match[1][0]]) for match in _LOCATION.finditer(graph)})]:
        if os.path.isfile(path.parent / name):
            with open(path.parent / name, "rb") as file:
                digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests


def from_onnx(name: Name) -> Classifier:
    network = OnnxNetwork(name)
    return of_program(network, name, network.shape)

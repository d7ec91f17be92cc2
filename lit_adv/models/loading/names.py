"""What a model's name says: its form, its files and its options."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

from lit_adv.core.errors import InputError
from lit_adv.models.loading.options import OPTION, Options, escaped, parse_options

Form = Literal["timm", "hf-hub", "torchvision", "hf", "zero-shot", "factory", "onnx", "pt2", "ts"]

_PREFIXED = re.compile(r"(hf-hub|hf_hub|hf|zero-shot|torchvision):(.*)")
_FACTORY = re.compile(r"(?![\w.-]+@)(.+?):([^\W\d][\w.]*)(?:@(.*))?")
_TIMM = re.compile(r"([\w.-]+)(?:@(.*))?")
_FILES: dict[str, Form] = {".onnx": "onnx", ".pt2": "pt2", ".ts": "ts", ".torchscript": "ts", ".jit": "ts"}
#: TorchScript is often saved under one of these too. Its loader tells the two apart.
CHECKPOINT_SUFFIXES = (".pt", ".pth", ".ckpt", ".safetensors")
_FORMS = (
    "A model is a timm name, ARCHITECTURE@CHECKPOINT, FILE.py:CLASS@CHECKPOINT, MODULE:FACTORY, a .onnx, .pt2 or .ts "
    "file, or one of hf:, hf-hub:, zero-shot: and torchvision: with a name."
)


@dataclass(frozen=True)
class Name:
    typed: str
    form: Form
    #: An architecture, a repository, a Python module, or the absolute path of a file or folder.
    place: str
    options: Options
    #: The class or factory in a Python module.
    entry: str = ""
    checkpoint: Path | None = None

    @property
    def title(self) -> str:
        """What results call the model."""
        return self.options.name or self.typed

    @property
    def weights(self) -> str:
        """For the record. It holds no folder, so it is the same from every working directory."""
        key = f":key={self.options.key}" if self.options.key else ""
        place = Path(self.place).name if os.path.isabs(self.place) else self.place
        return self._joined(place, self.checkpoint and self.checkpoint.name) + key

    @property
    def source(self) -> str:
        """A name that loads the same model, under the same title, from every working directory."""
        options = "".join(match[0] for match in OPTION.finditer(self.typed))
        source = self._joined(self.place, self.checkpoint) + options
        return source if source == self.typed or self.options.name else f"{source}:name={escaped(self.typed)}"

    def _joined(self, place: str, checkpoint: Path | str | None) -> str:
        prefix = f"{self.form}:" if _PREFIXED.match(f"{self.form}:") else ""
        return prefix + place + (f":{self.entry}" if self.entry else "") + (f"@{checkpoint}" if checkpoint else "")


def parse_name(typed: str) -> Name:
    name = _split(typed, OPTION.sub("", typed), parse_options(typed))
    if name.options.key and not (name.checkpoint or name.form == "onnx"):
        raise InputError(f"In {typed}, :key= chooses among the networks of a checkpoint, but none is named.")
    if name.options.ignore and not name.checkpoint:
        raise InputError(f"In {typed}, :ignore= leaves out layers of a checkpoint, but none is named.")
    if name.options.prompt and name.form != "zero-shot":
        raise InputError(f"In {typed}, :prompt= is only for a zero-shot: model.")
    return name


def _split(typed: str, bare: str, options: Options) -> Name:
    if prefixed := _PREFIXED.fullmatch(bare):
        form, place = cast(Form, prefixed[1].replace("_", "-")), prefixed[2]
        if form == "torchvision":
            place, at, checkpoint = place.partition("@")
            return Name(typed, form, place, options, checkpoint=_file(checkpoint) if at else None)
        return Name(typed, form, place if form == "hf-hub" else _repository(place), options)
    if factory := _FACTORY.fullmatch(bare):
        checkpoint = None if factory[3] is None else _file(factory[3])
        return Name(typed, "factory", _python_module(factory[1]), options, factory[2], checkpoint)
    architecture = _TIMM.fullmatch(bare)
    if architecture and architecture[2] is not None and not os.path.isfile(bare):
        return Name(typed, "timm", architecture[1], options, checkpoint=_file(architecture[2]))
    if (suffix := Path(bare).suffix.lower()) in (*_FILES, *CHECKPOINT_SUFFIXES):
        return Name(typed, _FILES.get(suffix, "ts"), str(_file(bare)), options)
    if re.search(r"\.py(@|$)", bare):
        raise InputError(f"{typed} does not say which class or factory to use. Name it as in net.py:Net@weights.pt.")
    if not architecture:
        raise InputError(f"'{typed}' is not a model's name. {_FORMS}")
    return Name(typed, "timm", bare, options)


def _absolute(path: str) -> Path:
    # Links stay as they are: their targets often have no suffix.
    return Path(os.path.expanduser(path)).absolute()


def _file(path: str) -> Path:
    if not (file := _absolute(path)).is_file():
        raise InputError(
            f"'{path}' is a folder, not a file." if path and file.is_dir() else f"There is no file '{path}'."
        )
    return file


def _repository(place: str) -> str:
    if place and (folder := _absolute(place)).is_dir():
        return str(folder.resolve() if folder.name == ".." else folder)
    if place.startswith((".", "~")) or os.path.isabs(place):
        raise InputError(f"There is no folder '{place}'.")
    return place


def _python_module(place: str) -> str:
    """A module that lies in the working directory gets that folder before its dotted name."""
    if place.endswith(".py"):
        return str(_file(place))
    folder, module = os.path.split(place)
    top = _absolute(folder) / module.partition(".")[0]
    return str(top.parent / module) if folder or top.is_dir() or Path(f"{top}.py").is_file() else module

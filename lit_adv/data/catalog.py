"""What the user asked to read, and what was found."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from lit_adv.core.errors import InputError
from lit_adv.data.appearance import bits_in_use, is_deep
from lit_adv.data.images import decoding
from lit_adv.data.samples import Sample

#: The value of `labels` that ignores any labels on disk.
PREDICTED = "predicted"


@dataclass(frozen=True)
class Request:
    root: Path
    #: A label file, the column or array of the labels, or PREDICTED.
    labels: str | None = None
    split: str | None = None
    partial: bool = False
    classes: Sequence[str] = ()
    class_file: Path | None = None


@dataclass
class Catalog:
    samples: list[Sample]
    #: The value of `labels` that finds these labels from any working directory.
    labels: str | None = None
    #: The first class number, as the layout has it.
    base: int = 0
    #: The classes that the data declares, in its order. Some may have no sample.
    names: list[str] = field(default_factory=list)
    #: Arrays were made for a model, so they are attacked in their own shape.
    is_arrays: bool = False
    notes: list[str] = field(default_factory=list)

    @cached_property
    def bits(self) -> int:
        """How many bits the 16-bit files use. All decide together, so that a dark image stays dark."""
        most = 8
        for sample in self.samples:
            with suppress(InputError), decoding(sample.read(), sample.file) as image:
                most = max(most, bits_in_use(image)) if is_deep(image) else most
            if most == 16:
                break
        if most < 16:
            self.notes.append(f"The 16-bit images use only {most} bits, so {2**most - 1} is read as white.")
        return most

    def bits_in_use(self) -> int:
        return self.bits

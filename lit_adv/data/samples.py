"""One input image, the name of its output, and the choice of a subset."""

import hashlib
import io
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from lit_adv.data.appearance import corrections, is_grey, upright_size
from lit_adv.data.images import name_key, open_image
from lit_adv.data.label_file import Label

#: Channels, height and width.
Shape = tuple[int, int, int]


@dataclass(slots=True)
class Sample:
    #: The path below the image folder.
    file: str
    source: Path | Callable[[], bytes]
    label: Label | None = None
    target: Label | None = None
    #: The output's path below `images/`, without `.png`.
    id: str = ""

    def read(self) -> Path | bytes:
        return self.source if isinstance(self.source, Path) else self.source()

    def shape(self) -> Shape:
        with open_image(self.read(), self.file) as image:
            return 1 if is_grey(image) else 3, *upright_size(image)

    def digest(self, bits: Callable[[], int] | None = None) -> str:
        """Of the file, and of how it is decoded. What is no image, or too large, is refused."""
        source = self.read()
        with open_image(source, self.file) as image:
            correction = corrections(image, bits)
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256")
        digest.update(correction.encode())
        return digest.hexdigest()[:16]


def without_suffix(file: str) -> str:
    return file.removesuffix(PurePosixPath(file).suffix)


def assign_ids(samples: Sequence[Sample]) -> None:
    """Name each output after its input. Names that would clash, also in letter case alone, keep their suffix."""
    stems = Counter(name_key(without_suffix(sample.file)).casefold() for sample in samples)
    taken = set(stems)
    for sample in samples:
        sample.id = without_suffix(sample.file)
        if stems[name_key(sample.id).casefold()] > 1:
            sample.id, number = sample.file, 1
            while name_key(sample.id).casefold() in taken:
                number += 1
                sample.id = f"{sample.file}~{number}"
            taken.add(name_key(sample.id).casefold())


def in_turns(samples: Sequence[Sample], seed: int) -> list[Sample]:
    """The samples in a seeded order that takes one from every class in turn."""

    def lot(name: object) -> bytes:
        return hashlib.sha256(ascii((seed, name)).encode()).digest()

    drawn: Counter[Label | None] = Counter()
    turns = {}
    for sample in sorted(samples, key=lambda sample: lot(sample.id)):
        drawn[sample.label] += 1
        turns[sample.id] = (drawn[sample.label], lot(sample.label))
    return sorted(samples, key=lambda sample: turns[sample.id])


def balanced_subset(samples: Sequence[Sample], limit: int, seed: int) -> list[Sample]:
    """`limit` samples in their first order. A larger limit includes a smaller one."""
    chosen = {sample.id for sample in in_turns(samples, seed)[:limit]}
    return [sample for sample in samples if sample.id in chosen]


def files_digest(samples: Sequence[Sample]) -> str:
    return hashlib.sha256(ascii([(sample.file, sample.digest()) for sample in samples]).encode()).hexdigest()[:16]

"""Recognising how a folder holds its images and labels."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath

from lit_adv.core.errors import InputError, some
from lit_adv.data.images import SUFFIXES, find_images, is_stray, name_key
from lit_adv.data.label_file import WNID, Label, LabelFile, NotALabelFile, read_label_file
from lit_adv.data.samples import Sample, assign_ids, without_suffix

#: The value of `labels` that ignores any labels on disk.
PREDICTED = "predicted"


@dataclass
class Catalog:
    samples: list[Sample]
    #: Where the labels came from, in words.
    origin: str
    #: The first class number, as the layout has it.
    base: int = 0


def discover(root: Path, labels: str | None = None, partial: bool = False) -> Catalog:
    if not root.exists():
        raise InputError(f"--data.root {root} does not exist.")
    samples, in_parquet = _find_samples(root)
    if labels == PREDICTED:
        catalog = Catalog([replace(sample, label=None) for sample in samples], PREDICTED)
    elif labels:
        catalog = _joined(samples, _given_label_file(root, labels), partial)
    elif in_parquet:
        catalog = Catalog(samples, "parquet")
    else:
        catalog = _labelled_by_layout(root, samples, partial)
    assign_ids(catalog.samples)
    return catalog


def _find_samples(root: Path) -> tuple[list[Sample], bool]:
    files = find_images(root) if root.is_dir() else {}
    if files:
        if all(name.lower().startswith("images/") for name in files):
            files = {name.partition("/")[2]: path for name, path in files.items()}
        return [Sample(name, path) for name, path in files.items()], False
    tables = [root] if root.suffix == ".parquet" and root.is_file() else sorted(root.rglob("[!.]*.parquet"))
    if tables:
        from lit_adv.data.parquet import parquet_samples  # pyarrow is slow to import

        if samples := list(parquet_samples(tables)):
            return samples, True
    raise InputError(f"Found no images in {root}. --data.root takes a folder of images or of parquet files.")


def _given_label_file(root: Path, labels: str) -> Path:
    path = Path(labels).expanduser()
    return root / path if not path.exists() and (root / path).exists() else path


def _labelled_by_layout(root: Path, samples: list[Sample], partial: bool) -> Catalog:
    from_paths = _labels_in_paths(samples)
    tables = list(_label_files(root, samples, strict=from_paths is None))
    if len(tables) > 1:
        raise InputError(
            f"Found several label files: {some([str(path) for path in tables])}. Choose with --data.labels."
        )
    if tables:
        return _joined(samples, tables[0], partial)
    if from_paths is None:
        return Catalog(samples, PREDICTED)
    if unlabelled := [sample.file for sample, label in zip(samples, from_paths, strict=True) if label is None]:
        raise InputError(
            f"Other images have a class in their path, but not {some(unlabelled)}. "
            f"Move them, or use --data.labels {PREDICTED}."
        )
    return Catalog([replace(sample, label=label) for sample, label in zip(samples, from_paths, strict=True)], "paths")


def _label_files(root: Path, samples: list[Sample], strict: bool) -> Iterable[Path]:
    """The files in or beside the folder that hold its labels. With `strict`, a broken table is not passed over."""
    root = root.resolve()
    beside = [path for path in root.parent.iterdir() if root.name.lower() in ("images", path.stem.lower())]
    names = ImageNames(samples)
    for path in sorted({*root.iterdir(), *beside}):
        suffix = path.suffix.lower()
        if is_stray(path.name) or not path.is_file() or suffix not in (".csv", ".tsv", ".txt", ".xlsx", ".xls"):
            continue
        expected = strict and (suffix != ".txt" or any(word in path.stem.lower() for word in ("val", "label", "truth")))
        try:
            table = read_label_file(path)
        except InputError as error:
            if expected or (strict and not isinstance(error, NotALabelFile) and error.__cause__ is None):
                raise InputError(f"{error} To do without labels, use --data.labels {PREDICTED}.") from error
        else:
            if expected or any(names.find(row.name) for row in table.rows):
                yield path


def _labels_in_paths(samples: list[Sample]) -> list[Label | None] | None:
    """Wnids anywhere in the paths, or else the first folder in which the paths differ."""
    wnids = [WNID.search(sample.file) for sample in samples]
    if any(wnids):
        return [match.group() if match else None for match in wnids]
    folders = [sample.file.split("/")[:-1] for sample in samples]
    depth = 0
    while all(len(parts) > depth + 1 and parts[depth] == folders[0][depth] for parts in folders):
        depth += 1
    names = [parts[depth] if len(parts) > depth else None for parts in folders]
    distinct = {name for name in names if name is not None}
    if distinct and all(name.isdecimal() for name in distinct):
        return [None if name is None else int(name) for name in names]
    return list(names) if len(distinct) > 1 else None


class ImageNames:
    """Finds the images that a label file's name stands for: by path, by a path's end, or without the suffix."""

    def __init__(self, samples: list[Sample]) -> None:
        self.exact: dict[str, list[Sample]] = defaultdict(list)
        self.loose: dict[str, list[Sample]] = defaultdict(list)
        for sample in samples:
            self.exact[name_key(sample.file)].append(sample)
            for ending in self._endings(without_suffix(sample.file).casefold()):
                self.loose[ending].append(sample)

    @staticmethod
    def _endings(name: str) -> list[str]:
        parts = name_key(name).split("/")
        return ["/".join(parts[start:]) for start in range(len(parts))]

    def find(self, name: str) -> list[Sample]:
        if ".." in name_key(name).split("/"):
            return []
        stem = without_suffix(name) if PurePosixPath(name).suffix.lower() in SUFFIXES else name
        for table, key in ((self.exact, name), (self.loose, stem.casefold())):
            for ending in self._endings(key):
                # An ending may drop folders above the image folder, but must not pick an image from another one.
                whole = ending == name_key(key)
                if found := [s for s in table.get(ending, ()) if whole or s.file.count("/") == ending.count("/")]:
                    return found
        return []


def _joined(samples: list[Sample], path: Path, partial: bool) -> Catalog:
    table: LabelFile = read_label_file(path)
    names, lines, missing = ImageNames(samples), dict[int, int](), []
    for row in table.rows:
        found = names.find(row.name)
        if len(found) > 1:
            raise InputError(f"{path}, line {row.line}: '{row.name}' could be {some([s.file for s in found])}.")
        if not found:
            missing.append(f"'{row.name}' (line {row.line})")
        elif (first := lines.setdefault(id(found[0]), row.line)) != row.line:
            raise InputError(f"{path} lists '{row.name}' twice, on lines {first} and {row.line}.")
        else:
            found[0].label, found[0].target = row.label, row.target
    unlisted = [sample.file for sample in samples if id(sample) not in lines]
    if not lines or ((missing or unlisted) and not partial):
        fault = f"names images that are missing: {some(missing)}" if missing else f"has no label for {some(unlisted)}"
        advice = " To use only the images that are both listed and present, add --data.partial true." if lines else ""
        raise InputError(f"{path} {fault}.{advice}")
    return Catalog([sample for sample in samples if id(sample) in lines], str(path), table.base)

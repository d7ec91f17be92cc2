"""Recognising how a folder of images holds their labels."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath

from lit_adv.core.errors import InputError, some
from lit_adv.data.catalog import PREDICTED, Catalog, Request
from lit_adv.data.images import SUFFIXES, is_stray, name_key
from lit_adv.data.label_file import WNID, Label, NotALabelFile, read_label_file
from lit_adv.data.samples import Sample, without_suffix
from lit_adv.data.splits import refuse_splits, split_of


def labelled_by_layout(request: Request, samples: list[Sample]) -> Catalog:
    from_paths = labels_in_paths(samples, request.classes)
    tables = list(_label_files(request, samples, strict=from_paths is None))
    if len(tables) > 1:
        raise InputError(
            f"Found several label files: {some([str(path) for path in tables])}. Choose with --data.labels."
        )
    if tables:
        return joined(Catalog(samples), tables[0], request)
    _refuse_split_folders(request, samples)
    if from_paths is None:
        return Catalog(samples)
    if unlabelled := [sample.file for sample, label in zip(samples, from_paths, strict=True) if label is None]:
        raise InputError(
            f"Other images have a class in their path, but not {some(unlabelled)}. "
            f"Move them, or use --data.labels {PREDICTED}."
        )
    return Catalog([replace(sample, label=label) for sample, label in zip(samples, from_paths, strict=True)])


def _refuse_split_folders(request: Request, samples: list[Sample]) -> None:
    """Two folders with the names of splits are splits. So is one, if another holds the same folders."""
    inside: dict[str, set[str]] = defaultdict(set)
    for parts in _differing_folders(samples):
        if parts and parts[0] not in request.classes:
            inside[parts[0]].update(parts[1:2])
    named = [name for name in inside if split_of(name)]
    twins = [name for name in inside if any(len(inside[name] & inside[split]) > 1 for split in named)]
    if len(splits := sorted({*named, *twins})) > 1:
        refuse_splits(request.root, splits)


def _label_files(request: Request, samples: list[Sample], strict: bool) -> Iterable[Path]:
    """The files in or beside the folder that hold its labels. With `strict`, a broken table is not passed over."""
    root = request.root.resolve()
    beside = [path for path in root.parent.iterdir() if root.name.lower() in ("images", path.stem.lower())]
    names = ImageNames(samples)
    for path in sorted({*root.iterdir(), *beside} - {request.class_file}):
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
            # A list that merely lies there selects nothing, unless the labels are nowhere else.
            wanted = not table.is_list or (strict and table.rows[0].label is not None)
            if wanted and (expected or any(names.find(row.name) for row in table.rows)):
                yield path


def labels_in_paths(samples: list[Sample], classes: Sequence[str]) -> list[Label | None] | None:
    """Wnids anywhere in the paths, or else the first folder in which the paths differ."""
    wnids = [WNID.search(sample.file) for sample in samples]
    if any(wnids):
        return [match.group() if match else None for match in wnids]
    names = [parts[0] if parts else None for parts in _differing_folders(samples, classes)]
    distinct = {name for name in names if name is not None}
    if distinct and all(name.isdecimal() for name in distinct):
        return [None if name is None else int(name) for name in names]
    return list(names) if len(distinct) > 1 or distinct & set(classes) else None


def _differing_folders(samples: list[Sample], classes: Sequence[str] = ()) -> list[list[str]]:
    """Each sample's folders, without the leading ones that all share and that name no class."""
    folders = [sample.file.split("/")[:-1] for sample in samples]
    depth = 0
    while all(len(parts) > depth + 1 and parts[depth] == folders[0][depth] for parts in folders):
        if folders[0][depth] in classes:
            break
        depth += 1
    return [parts[depth:] for parts in folders]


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


def joined(catalog: Catalog, path: Path, request: Request) -> Catalog:
    """The images that a label file names, with its labels. Those in a list of names alone keep their own."""
    table, samples = read_label_file(path), catalog.samples
    if table.is_list and all(sample.label is None for sample in samples):
        for sample, label in zip(samples, labels_in_paths(samples, request.classes) or (), strict=False):
            sample.label = label
    written = {each.label for each in (samples if table.is_list else table.rows) if isinstance(each.label, str)}
    names, lines, missing = ImageNames(samples), dict[int, int](), []
    for row in table.rows:
        found = names.find(row.name)
        if len(found) > 1:
            raise InputError(f"{path}, line {row.line}: '{row.name}' could be {some([s.file for s in found])}.")
        if not found:
            missing.append(f"'{row.name}' (line {row.line})")
        elif (first := lines.setdefault(id(found[0]), row.line)) != row.line:
            raise InputError(f"{path} lists '{row.name}' twice, on lines {first} and {row.line}.")
        elif row.label is not None:
            found[0].label, found[0].target = row.label, row.target
    unlisted = [] if table.is_list else [sample.file for sample in samples if id(sample) not in lines]
    if not lines or ((missing or unlisted) and not request.partial):
        fault = f"names images that are missing: {some(missing)}" if missing else f"has no label for {some(unlisted)}"
        advice = " To use only the images that are both listed and present, add --data.partial true." if lines else ""
        raise InputError(f"{path} {fault}.{advice}")
    ignored = f"{path.name} has no header, so its columns after the label are ignored."
    return replace(
        catalog,
        samples=[sample for sample in samples if id(sample) in lines],
        labels=str(path.absolute()),
        base=table.base,
        names=(catalog.names if table.is_list else []) or sorted(written),
        notes=[f"{ignored} For target classes, head it 'filename,label,target'."] * table.has_unnamed_columns,
    )

"""A report's folder, which may also hold files of the user's."""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path
from typing import get_args

from lit_adv.core.errors import InputError, some
from lit_adv.core.files import REPORT_MARKER
from lit_adv.reporting.metrics import Metric

# Reports from before the marker are known by their table, and their files by name.
_OLD_TABLE = b"surrogate,attack,model,"
_OLD_FILES = re.compile(
    rf"table(-({'|'.join(get_args(Metric))}))?\.(md|tex|csv)|examples\.png"
    r"|(success-by-(steps|passes|eps|layer|cost|ssim)|destruction-by-(noise|blur|jpeg)|feature-shift-by-layer"
    r"|delta-accuracy-by-delta-ssim|sdm-by-delta-accuracy)\.(png|pdf)"
)


def replace_report(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write the files, and remove what only an earlier report had, unless it has been edited since."""
    folder.mkdir(parents=True, exist_ok=True)
    earlier = _earlier(folder)
    if foreign := [name for name in files if name not in earlier and (folder / name).exists()]:
        raise InputError(f"{folder} holds {some(foreign)}, which no report wrote. Choose another --out.")
    digests = {name: _digest(content) for name, content in files.items()}
    # Before any picture, so that none is ever taken for an input, and so that a stopped report can be replaced.
    _mark(folder, earlier | digests)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    for path in folder.iterdir():
        stale = path.name in earlier and path.name not in files
        if stale and path.is_file() and _digest(path.read_bytes()) == earlier[path.name]:
            path.unlink()
    _mark(folder, digests)


def _earlier(folder: Path) -> dict[str, str]:
    """The digest of each file that a report has written here."""
    marker, table = folder / REPORT_MARKER, folder / "table.csv"
    if marker.is_file():
        lines = (line.partition("  ") for line in marker.read_text("utf-8", "replace").splitlines())
        if listed := {name: digest for digest, _, name in lines if name}:
            return listed
    if table.is_file() and _OLD_TABLE in table.read_bytes()[:32]:
        return {path.name: _digest(path.read_bytes()) for path in folder.iterdir() if _OLD_FILES.fullmatch(path.name)}
    return {}


def _mark(folder: Path, digests: Mapping[str, str]) -> None:
    (folder / REPORT_MARKER).write_text("".join(f"{digest}  {name}\n" for name, digest in digests.items()), "utf-8")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

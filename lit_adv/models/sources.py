"""Whose code a module is, and a digest of its source files."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path

#: Libraries whose objects are read attribute by attribute.
MODEL_LIBRARIES = {"lit_adv", "torch", "torchvision", "timm", "transformers", "diffusers", "kornia"}
_KNOWN = {*MODEL_LIBRARIES, "lightning", "pytorch_lightning", "torchmetrics", "numpy", "PIL", "onnxruntime"}
_KNOWN |= {"pybind11_builtins"}  # the base of their compiled classes, which is no module
_SCRIPTS = ("__main__", "__mp_main__")
_STANDARD = Path(sysconfig.get_path("stdlib"))


class Origin(Enum):
    #: Python and what lit-adv is built on. Such code is known by its name.
    LIBRARY = auto()
    #: Any other installed package.
    INSTALLED = auto()
    #: The user's files, scripts and notebooks.
    OWN = auto()


def origin(module: str | None) -> Origin:
    top = (module or "").partition(".")[0]
    if top in _KNOWN:
        return Origin.LIBRARY
    file = _file(top) or _file(module or "")
    if file and top != "__main__" and {"site-packages", "dist-packages"}.intersection(file.parts):
        return Origin.INSTALLED
    standard = file.is_relative_to(_STANDARD) if file else top in sys.stdlib_module_names
    return Origin.LIBRARY if standard and top != "__main__" else Origin.OWN


def _file(module: str, beside: Path | None = None) -> Path | None:
    """Where a module's source is, found without importing it."""
    top, *rest = module.split(".")
    if beside and top and (neighbour := _source_at(beside.joinpath(top, *rest))):
        return neighbour
    if file := getattr(sys.modules.get(module), "__file__", None):
        return Path(file)
    if not top or top in sys.builtin_module_names:
        return None
    spec = getattr(sys.modules.get(top), "__spec__", None) or PathFinder.find_spec(top)
    if spec and not rest:
        return Path(spec.origin) if spec.has_location and spec.origin else None
    folders = spec.submodule_search_locations or () if spec else ()
    return next((file for folder in folders if (file := _source_at(Path(folder, *rest)))), None)


def _source_at(path: Path) -> Path | None:
    return next(filter(Path.is_file, (path / "__init__.py", path.with_name(f"{path.name}.py"))), None)


class Sources:
    """Collects the source of modules, and of the user's modules that they import anywhere in their text."""

    def __init__(self) -> None:
        self._digests: dict[Path, str] = {}

    @property
    def digests(self) -> list[str]:
        return sorted(self._digests.values())

    def add_loaded(self, module: str, file: object) -> None:
        """A module in memory, whose name may since have gone to another."""
        # A script also holds the call that starts the run, so only the objects that it defines count.
        if origin(module) is not Origin.OWN:
            self.add(module)
        elif isinstance(file, str) and module not in _SCRIPTS:
            self._add_file(Path(file))

    def add(self, module: str, beside: Path | None = None) -> None:
        """A module that code in the folder `beside` imports."""
        if module in _SCRIPTS or (kind := origin(module)) is Origin.LIBRARY:
            return
        if kind is Origin.OWN:
            for depth in range(module.count(".") + 1):
                self._add_file(_file(module.rsplit(".", depth)[0], beside))
        elif file := _file(module.partition(".")[0]) or _file(module):
            self._digests[file] = _package_digest(file)

    def _add_file(self, file: Path | None) -> None:
        if file is None or file in self._digests or not file.is_file():
            return
        content = file.read_bytes()
        try:
            tree = ast.parse(content)
        except (SyntaxError, ValueError):  # compiled, or being edited
            self._digests[file] = hashlib.sha256(content).hexdigest()
            return
        # Without comments and layout.
        self._digests[file] = hashlib.sha256(ascii(ast.unparse(tree)).encode()).hexdigest()
        for level, name in _imports(tree):
            if level == 0:
                self.add(name, file.parent)
            elif level <= len(file.parents):
                self._add_file(_source_at(file.parents[level - 1].joinpath(*name.split("."))))


def _imports(tree: ast.AST) -> Iterator[tuple[int, str]]:
    """Each name that may be a module, with the number of its leading dots."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((0, alias.name) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.level, node.module or ""
            yield from ((node.level, ".".join(filter(None, (node.module, alias.name)))) for alias in node.names)


@cache
def _package_digest(file: Path) -> str:
    digest = hashlib.sha256()
    for each in sorted(file.parent.rglob("*.py")) if file.stem == "__init__" else [file]:
        digest.update(each.read_bytes())
    return digest.hexdigest()

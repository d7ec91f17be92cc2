"""Importing a user's Python file or module as it is on disk now."""

import hashlib
import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

# What the last load imported from a user's folder. Another folder may have other files under the same names.
_imported: dict[str, ModuleType] = {}


@contextmanager
def imported(place: str) -> Iterator[ModuleType]:
    """`place` is a file, a dotted name, or a folder and a dotted name. Its neighbours can be imported inside."""
    folder, name = os.path.split(place)
    is_file = name.endswith(".py")
    with _searching(_roots(Path(folder)) if is_file else [folder] if folder else []):
        yield _run_file(Path(place)) if is_file else importlib.import_module(name)


def _roots(folder: Path) -> list[str]:
    """The folder, and the one from which the package around it is imported."""
    outside = next((each for each in (folder, *folder.parents) if not (each / "__init__.py").is_file()), folder)
    return list(dict.fromkeys([str(outside), str(folder)]))


@contextmanager
def _searching(folders: list[str]) -> Iterator[None]:
    for name, module in _imported.items():
        if sys.modules.get(name) is module:
            del sys.modules[name]
    _imported.clear()
    path, no_bytecode, before = list(sys.path), sys.dont_write_bytecode, set(sys.modules)
    # Cached bytecode would litter the folder, and miss an edit that was made within the same second.
    sys.path[:0], sys.dont_write_bytecode = folders, no_bytecode or bool(folders)
    importlib.invalidate_caches()
    try:
        yield
    finally:
        new = {name: sys.modules[name] for name in set(sys.modules) - before}
        theirs = {name for name, module in new.items() if _lies_in(module, folders)}
        _imported.update({name: module for name, module in new.items() if name.partition(".")[0] in theirs})
        sys.path[:], sys.dont_write_bytecode = path, no_bytecode


def _lies_in(module: ModuleType, folders: list[str]) -> bool:
    """Not by its name, since a folder of logs or data may be named after an installed library."""
    spec = getattr(module, "__spec__", None)
    places = (spec.submodule_search_locations or [spec.origin]) if spec and "." not in spec.name else []
    return any(place and os.path.dirname(place) in folders for place in places)


def _run_file(path: Path) -> ModuleType:
    """In a package that stands for its folder, so that relative imports work and no other module is shadowed."""
    package = f"_folder_{hashlib.sha256(os.fsencode(path.parent.resolve())).hexdigest()[:8]}"
    for name in [name for name in sys.modules if name.startswith(f"{package}.")]:
        del sys.modules[name]
    sys.modules[package] = module_from_spec(ModuleSpec(package, None, is_package=True))
    sys.modules[package].__path__ = [str(path.parent)]
    name = f"{package}.{path.stem.replace('.', '_')}"
    spec = spec_from_file_location(name, path, loader=SourceFileLoader(name, str(path)))
    assert spec
    sys.modules[name] = module = module_from_spec(spec)
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module

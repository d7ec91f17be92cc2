"""The options that `test` and `sweep` share."""

import pkgutil
import re
import sys
from argparse import ArgumentError
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import TypedDict

import yaml
from jsonargparse import ArgumentParser, get_loader, set_loader
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from pydantic import JsonValue

from lit_adv import exports
from lit_adv.attacks.base import Attack
from lit_adv.core import yaml_files
from lit_adv.core.errors import InputError, first_line, suggest
from lit_adv.core.settings import class_path, number
from lit_adv.evaluation.callback import Evaluation

ATTACKS = {
    name: kind
    for name in exports.__all__
    if isinstance(kind := getattr(exports, name), type) and issubclass(kind, Attack) and kind.craft is not Attack.craft
}


class _ParserOptions(TypedDict):
    parser_mode: str
    exit_on_error: bool


PARSER_OPTIONS: _ParserOptions = {"parser_mode": "yaml with fractions", "exit_on_error": False}


def with_fractions(value: JsonValue) -> JsonValue:
    """Loaded YAML with text such as 16/255 turned into numbers."""
    if isinstance(value, dict):
        return {key: with_fractions(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_fractions(item) for item in value]
    return number(value) if isinstance(value, str) and re.fullmatch(r"-?\d*\.?\d+ ?/ ?[1-9]\d*\.?\d*", value) else value


def read_yaml(path: Path) -> JsonValue:
    return with_fractions(yaml_files.read_yaml(path))


set_loader("yaml with fractions", lambda text: with_fractions(get_loader("yaml")(text)), (yaml.YAMLError,))


def add_evaluation(parser: ArgumentParser) -> None:
    parser.add_class_arguments(Evaluation, "eval", skip={"out"}, instantiate=False)


def presets() -> dict[str, Path]:
    folder = Path(str(files("lit_adv.configs")))
    return {path.relative_to(folder).with_suffix("").as_posix(): path for path in sorted(folder.rglob("*.yaml"))}


def file_or_preset(name: str) -> Path:
    """A YAML file, or the shipped one of that name."""
    if Path(name).is_file():
        return Path(name)
    shipped, key = presets(), name.removeprefix("configs/").removesuffix(".yaml")
    if key not in shipped:
        raise InputError(f"Found no file or preset named '{name}'.{suggest(key, shipped)}")
    return shipped[key]


def attack_class(name: str) -> type[Attack]:
    """A built-in attack by its name as people write it (MI-FGSM, ila++), or any attack by its class path."""
    if "." not in name:
        squeezed = re.sub(r"[-_ ]", "", name).replace("++", "pp").lower()
        for known, kind in ATTACKS.items():
            if known.lower() == squeezed:
                return kind
        hint = suggest(name, ATTACKS) or f" Choose from {', '.join(ATTACKS)}."
        raise InputError(f"There is no attack named '{name}'.{hint}")
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import the attack {name}: {first_line(error)}") from error
    if not (isinstance(found, type) and issubclass(found, Attack)):
        raise InputError(f"{name} is not a subclass of lit_adv.Attack.")
    return found


def spelled_out(arguments: Sequence[str]) -> list[str]:
    """The arguments with attack names, preset names and fractions as the parser wants them."""
    joined = ("--model", "--config", "--defence")
    words = [word for each in arguments for word in (each.split("=", 1) if each.startswith(joined) else [each])]
    if "--defence" in words[:-1]:
        # At the end, because the parser needs an attack before its settings.
        at = words.index("--defence")
        words = [*words[:at], *words[at + 2 :], "--model.defence", words[at + 1]]
    return [_spelled_out(option, word) for option, word in zip(["", *words], words, strict=False)]


def _spelled_out(option: str, word: str) -> str:
    if word.startswith(("--", "{")):
        return word
    if option in ("--model", "--model.help") and not word.endswith((".yaml", ".yml")):
        return class_path(attack_class(word))
    if option == "--model":
        return str(_checked_config(Path(word)))
    if option in ("--config", "-c"):
        return str(_checked_config(file_or_preset(word)))
    return str(with_fractions(word)) if option.startswith("--model.") else word


def _checked_config(path: Path) -> Path:
    """Also makes importable what the config's own run could import, before the parser looks for it."""
    config = read_yaml(path)
    if isinstance(config, dict) and isinstance(folders := config.get("import_from"), list):
        sys.path += [str(folder) for folder in folders if folder not in sys.path]
    return path


@contextmanager
def plain_errors() -> Iterator[None]:
    """Reduce what the parser and the Trainer raise about their arguments to the cause."""
    try:
        yield
    except InputError:
        raise
    except (ArgumentError, ValueError, MisconfigurationException) as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, InputError):
            cause = cause.__cause__ or cause.__context__
        raise cause or InputError(_gist(str(error))) from None


def _gist(message: str) -> str:
    """The parser explains every branch of a union that it tried. The first is the one that was meant."""
    keys = re.findall(r'Parser key "(.*?)"', message)
    branches = [line.strip(" -") for line in message.splitlines() if line.strip()]
    noise = re.compile(r"Parser key|Does not validate|Subtypes|Errors|Problem with|Given value|Expected a .*NoneType")
    causes = [line for line in branches if not noise.match(line)] or branches
    given = re.findall(r"Given value: (?!NestedArg|Namespace|\{)(.*)", message)
    cause = re.sub(r"<class '(.*?)'>|typing\.", r"\1", causes[0].rstrip("."))
    value = f", not {given[0]}" if given and "Got value" not in cause else ""
    return f"{'.'.join(dict.fromkeys(keys))}{': ' * bool(keys)}{cause}{value}."

"""Users' YAML files. A key that is given twice is an error, where YAML would drop the first."""

from pathlib import Path

import yaml
from pydantic import JsonValue

from lit_adv.core.errors import InputError


def read_yaml(path: Path) -> JsonValue:
    try:
        text = path.read_bytes()
        _walk(yaml.compose(text, yaml.SafeLoader), path)
        loaded: JsonValue = yaml.safe_load(text)
    except (OSError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read {path}: {' '.join(str(error).split())}") from error
    return loaded


def _walk(top: yaml.Node | None, path: Path) -> None:
    pending, seen = [top], set()
    while pending:
        if id(node := pending.pop()) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, yaml.SequenceNode):
            pending += node.value
        elif isinstance(node, yaml.MappingNode):
            _refuse_repeats([key for key, _ in node.value if isinstance(key, yaml.ScalarNode)], path)
            pending += [value for _, value in node.value]


def _refuse_repeats(keys: list[yaml.ScalarNode], path: Path) -> None:
    lines: dict[str, int] = {}
    for key in keys:
        line = key.start_mark.line + 1
        if key.value in lines and key.value != "<<":
            raise InputError(f"In {path}, '{key.value}' is given twice, on lines {lines[key.value]} and {line}.")
        lines[key.value] = line

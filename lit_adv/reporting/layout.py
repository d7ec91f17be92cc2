"""The file of `--layout`: a table's names, order and column groups."""

import os
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, ConfigDict, ValidationError, field_validator

from lit_adv.core.errors import InputError, suggest
from lit_adv.core.yaml_files import read_yaml
from lit_adv.reporting.metrics import Distortion

Extra = Literal["passes", Distortion]


class Layout(BaseModel):
    """docs/reports.md explains the keys."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    names: dict[str, str] = {}
    surrogates: list[str] = []
    rows: list[str] = []
    #: By group. A plain list is one group without a name.
    columns: dict[str, list[str]] = {}
    extras: list[Extra] | None = None
    intervals: bool | Literal["means"] = True
    bold: bool = True
    title: str | None = None

    @field_validator("columns", mode="before")
    @classmethod
    def _grouped(cls, columns: object) -> object:
        return {"": columns} if isinstance(columns, list) else columns


def read_layout(path: str | os.PathLike[str]) -> Layout:
    try:
        return Layout.model_validate(read_yaml(Path(path).expanduser()) or {})
    except ValidationError as error:
        first = error.errors()[0]
        if not first["loc"]:
            raise InputError(f"{path} is not a layout, whose keys are {', '.join(Layout.model_fields)}.") from error
        key = str(first["loc"][0])
        if first["type"] == "extra_forbidden":
            raise InputError(f"{path} has an unknown key '{key}'.{suggest(key, Layout.model_fields)}") from error
        raise InputError(f"In {path}, '{key}' holds {first['input']!r}. {first['msg']}.") from error

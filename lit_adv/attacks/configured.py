"""Turns an attack's annotated fields into its typed, documented and checked constructor."""

import dataclasses
from typing import Any, ClassVar, TypedDict, dataclass_transform, get_type_hints

from pydantic import JsonValue

from lit_adv.attacks.module import AttackModule
from lit_adv.core.settings import Rule, checked, class_path, init_args, plain

_LOADED_ONCE = ("surrogate", "defence", "vae", "folder", "pool")


class AttackConfig(TypedDict):
    class_path: str
    init_args: dict[str, JsonValue]


@dataclass_transform(eq_default=False, kw_only_default=True, field_specifiers=(dataclasses.field,))
class Configured(AttackModule):
    _fields: ClassVar[dict[str, tuple[Any, Rule]]] = {}

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        summary = (cls.__doc__ or cls.__name__).split("Args:")[0].rstrip()
        dataclasses.dataclass(cls, init="__init__" not in vars(cls), repr=False, eq=False, kw_only=True)  # type: ignore[call-overload]
        hints, inherited = get_type_hints(cls), {name: rule for name, (_, rule) in cls._fields.items()}
        cls._fields = {
            field.name: (hints[field.name], field.metadata.get("rule") or inherited.get(field.name, Rule("")))
            for field in dataclasses.fields(cls)  # type: ignore[arg-type]
        }
        described = [f"        {name}: {rule.help}\n" for name, (_, rule) in cls._fields.items() if rule.help]
        cls.__doc__ = f"{summary}\n\n    Args:\n{''.join(described)}"

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._fields:
            if name in _LOADED_ONCE and "members" in vars(self):
                raise AttributeError(f"{name} is loaded when the attack is made. Make a new attack to change it.")
            # Past nn.Module's own assignment, so that no Trainer ever casts or moves a caller's model.
            object.__setattr__(self, name, checked(name, value, *self._fields[name]))
        else:
            super().__setattr__(name, value)

    def config(self) -> AttackConfig:
        """The class and its settings, as `--config` reads them."""
        fields = {name: plain(getattr(self, name)) for name in self._fields}
        return {"class_path": class_path(type(self)), "init_args": fields | init_args(self)}

    def changed_settings(self) -> dict[str, JsonValue]:
        """The settings that are not at their defaults."""
        defaults = {field.name: field.default for field in dataclasses.fields(self)}  # type: ignore[arg-type]
        return {
            name: value
            for name, value in self.config()["init_args"].items()
            if defaults.get(name, dataclasses.MISSING) is dataclasses.MISSING or value != plain(defaults[name])
        }

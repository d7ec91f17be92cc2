"""Everything that a search's step can depend on, by which a later batch finds its replay without a recording."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from lit_adv.engine.recording import Recording
from lit_adv.models.surrogate import Surrogate

# Any other class could keep state where no walk finds it.
_TRANSPARENT = ("lit_adv.engine.", "lit_adv.core.", "lit_adv.models.shaping", "lit_adv.models.preprocessing")
_VALUES = bool | int | float | str | range | torch.dtype | torch.device | None


class Holdings:
    """The tensors that can be reached from a search, and an outline of all the rest.

    Searches with equal outlines differ only in their tensors' values. An outline that holds something of an unknown
    kind equals no other.
    """

    def __init__(self, search: object) -> None:
        self.outline: list[object] = [torch.are_deterministic_algorithms_enabled()]
        self.tensors: list[Tensor] = []
        self._seen: dict[int, int] = {}
        self._walk(search)

    def _walk(self, value: object) -> None:
        kind = type(value)
        self.outline.append(kind)
        if isinstance(value, _VALUES):
            self.outline.append(value)
        elif isinstance(value, list | tuple | dict):
            self.outline.append(len(value))
            for each in value.items() if isinstance(value, dict) else value:
                self._walk(each)
        elif id(value) in self._seen:
            self.outline.append(self._seen[id(value)])
        else:
            self._seen[id(value)] = len(self._seen)
            self._enter(value)

    def _enter(self, value: object) -> None:
        if isinstance(value, Tensor):
            self.outline.append((value.shape, value.stride(), value.dtype, value.device))
            self.tensors.append(value)
        elif isinstance(value, Surrogate):
            # A module gets a new backend whenever it changes. Nothing shows when a plain function does.
            self.outline += [
                _Same(each) if isinstance(each.network, nn.Module) else object() for each in value.backends
            ]
            self._walk([value.layers, [(member.preprocessing, member.defences) for member in value.members]])
        elif type(value).__module__.startswith(_TRANSPARENT):
            unread = getattr(value, "unread_by_steps", ())
            self._walk({name: each for name, each in vars(value).items() if name not in unread})
        else:
            self.outline.append(object())


@dataclass(eq=False)
class _Same:
    """Equal only for the very same object, which it keeps alive."""

    held: object

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and other.held is self.held


@dataclass
class Route:
    """Where a recorded step's inputs lie. It holds for later batches once two batches have shown the same one."""

    outline: list[object]
    #: For each input, its place among the holdings, or else the tensor itself, such as a weight.
    sources: list[int | _Same]

    @classmethod
    def of(cls, recording: Recording, holdings: Holdings) -> "Route":
        places = {id(each): place for place, each in enumerate(holdings.tensors)}
        return cls(holdings.outline, [places.get(id(each), _Same(each)) for each in recording.inputs])

    def inputs(self, holdings: Holdings) -> list[Tensor]:
        return [holdings.tensors[each] if isinstance(each, int) else each.held for each in self.sources]  # type: ignore[misc]

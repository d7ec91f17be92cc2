"""One way to run a network. With the defaults it is the network as it was given."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import dataclass

import torch
from torch import Tensor

from lit_adv.models.modules import Network
from lit_adv.models.outputs import Reading
from lit_adv.models.taps import Edit, tapped


@dataclass(frozen=True)
class Backend:
    network: Network
    device: torch.device
    dtype: torch.dtype
    reading: Reading
    layout: torch.memory_format = torch.contiguous_format
    #: Each reroutes some of torch's functions for the length of a pass.
    modes: tuple[Callable[[], AbstractContextManager[object]], ...] = ()

    def run(
        self,
        inputs: Tensor,
        layers: Sequence[str] = (),
        head: bool = True,
        edit: Edit | None = None,
        inside: AbstractContextManager[object] | None = None,
    ) -> list[Tensor]:
        """The layers' features and then, with `head`, the logits, in the inputs' format. `inside` outranks `modes`."""
        given, output = inputs.to(self.device, self.dtype).contiguous(memory_format=self.layout), []
        with ExitStack() as modes:
            for mode in self.modes:
                modes.enter_context(mode())
            with inside or nullcontext(), tapped(self.network, layers, inputs.dtype, not head, edit) as features:
                output.append(self.reading(self.network, given))
        dtype = torch.long if self.reading.kind == "classes" else inputs.dtype
        return features + [each.to(inputs.device, dtype) for each in output if head]

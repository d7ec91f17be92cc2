"""A transformer's attention, qkv and MLP, found from the functions that a pass calls, and hooks on their gradients."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from lit_adv.core.host import seeded
from lit_adv.models.backends.attention import is_softmax_of_rows
from lit_adv.models.classifier import Classifier
from lit_adv.models.modules import Network
from lit_adv.models.shaping import Shaping


@dataclass
class Block:
    """The tensors of one transformer block in one pass."""

    #: Queries times keys, before the softmax.
    scores: Tensor
    #: The output of the one layer that gives queries, keys and values, or of each of the three.
    qkv: list[Tensor]
    mlp: Tensor | None = None
    #: The residual stream once the MLP's output has joined it.
    output: Tensor | None = None


class BlockFinder(TorchFunctionMode):
    """Lists the blocks of the pass that runs inside. Fused attention is written out, since it hides its scores."""

    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[Block] = []
        #: The inputs and outputs of the linear layers since the last attention.
        self._linears: list[tuple[Tensor, Tensor]] = []

    def __torch_function__(
        self,
        function: Callable[..., Tensor],
        types: object,
        args: tuple[Tensor, ...] = (),
        options: dict[str, object] | None = None,
    ) -> Tensor:
        options = options or {}
        if function is F.scaled_dot_product_attention and len(args) == 3 and not options.get("is_causal"):
            scores = _scores(args[0], args[1], options.get("attn_mask"), options.get("scale"))
            self._attend(scores)
            return scores.softmax(-1) @ args[2]
        result = function(*args, **options)
        if is_softmax_of_rows(function, args, options):
            self._attend(args[0])
        elif function is F.linear and args and result.ndim > 2 and result.requires_grad:
            self._project(args[0], result)
        elif function in (torch.add, Tensor.add) and self.blocks:
            block = self.blocks[-1]
            if block.mlp is not None and block.output is None and result.numel() == block.mlp.numel():
                block.output = result
        return result

    def _attend(self, scores: Tensor) -> None:
        # A single query pools the tokens, and belongs to no block.
        if scores.ndim > 2 and scores.shape[-2] > 1 and scores.requires_grad and self._linears:
            tokens = self._linears[-1][0]
            self.blocks.append(Block(scores, [output for given, output in self._linears if given is tokens]))
            self._linears = []

    def _project(self, given: Tensor, output: Tensor) -> None:
        # After attention come its projection, a layer that widens, and the one that narrows again.
        if self.blocks and self.blocks[-1].mlp is None and len(self._linears) > 1 and output.size(-1) < given.size(-1):
            self.blocks[-1].mlp = output
        self._linears.append((given, output))


def _scores(query: Tensor, key: Tensor, mask: object, scale: object) -> Tensor:
    scores = (query * (scale if isinstance(scale, int | float) else query.shape[-1] ** -0.5)) @ key.mT
    if not isinstance(mask, Tensor):
        return scores
    return scores.masked_fill(~mask, -torch.inf) if mask.dtype == torch.bool else scores + mask


def has_blocks(model: Classifier, images: Tensor) -> bool:
    """Whether a pass shows attention that is fed by linear layers and followed by an MLP."""

    def find() -> bool:
        with torch.enable_grad(), seeded(0, images.device):
            inputs = model.preprocessing(images[:1].clone().requires_grad_())
            model.traits(images).plain.run(inputs, inside=(finder := BlockFinder()))
        return any(block.mlp is not None for block in finder.blocks)

    with model.in_use():
        return model.remember("blocks", find)


@dataclass(frozen=True)
class BlockShaping(Shaping):
    """Hands each member's blocks and inputs to `visit` after its forward pass, to hook their gradients."""

    visit: Callable[[list[Block], Tensor], None] = field(kw_only=True)

    @contextmanager
    def applied(self, network: Network, inputs: Tensor, stages: Sequence[str]) -> Iterator[None]:
        with BlockFinder() as finder:
            yield
        self.visit(finder.blocks, inputs)

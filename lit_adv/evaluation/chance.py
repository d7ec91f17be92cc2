"""Finds out whether the seed matters to an attack, from what it does."""

import torch

from lit_adv.attacks.base import Attack
from lit_adv.attacks.outcome import Outcome
from lit_adv.core.batch import Batch
from lit_adv.core.draws import Draws
from lit_adv.runs.schema import Manifest


class ChanceWatch:
    """The built-in attacks draw only through `Draws`. Users' code may not, so it must also repeat a batch."""

    def __init__(self, manifest: Manifest, may_repeat: bool) -> None:
        self._random_surrogate = any(manifest.models[name].random for name in manifest.attack.surrogates)
        self._may_repeat = may_repeat
        #: Whether the attack has randomness besides `Draws`; None while that is unknown.
        self._hidden: bool | None = None if manifest.attack.code else False
        self._tally = 0

    def start(self) -> None:
        self._tally = Draws.tally

    def drew(self, attack: Attack, batch: Batch, outcome: Outcome) -> bool | None:
        """For the batch that was attacked since `start`."""
        if self._random_surrogate or Draws.tally != self._tally:
            self._hidden = True  # settled, so no later batch need be repeated
        elif self._hidden is None and self._may_repeat:
            self._hidden = not torch.equal(_under_another_seed(attack, batch), outcome.images)
        return self._hidden


def _under_another_seed(attack: Attack, batch: Batch) -> torch.Tensor:
    seed, watchers = attack.seed, list(attack.watchers)
    attack.seed = seed + 1
    attack.watchers.clear()
    try:
        return attack.attack(batch).images
    finally:
        attack.seed = seed
        attack.watchers += watchers

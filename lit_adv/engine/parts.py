"""Which parts may be replayed, and given several copies at once."""

from torch import nn

from lit_adv.engine.spaces import Space
from lit_adv.engine.tracker import Tracker


def is_replayable(part: object) -> bool:
    """Whether a part, and every part in it, runs the same operators at each step, with all of its state in tensors.

    No check can see what Python will do at a later step, so a class from outside the engine has to say so itself, with
    `replayable = True`. A subclass does not inherit that.
    """
    kind = type(part)
    if not vars(kind).get("replayable", kind.__module__.startswith("lit_adv.engine.")):
        return False
    held = [each for value in vars(part).values() for each in (value if isinstance(value, list | tuple) else [value])]
    return all(is_replayable(each) for each in held if _is_part(each))


def _is_part(value: object) -> bool:
    return isinstance(value, Space | Tracker) or (callable(value) and not isinstance(value, nn.Module))

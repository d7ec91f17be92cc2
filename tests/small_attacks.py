"""Every attack at the smallest size that has copies, both phases, and steps enough to replay."""

import inspect
from functools import cache

from lit_adv.cli.arguments import ATTACKS
from tests.attending import suited
from tests.support import Net, tiny_vae

CRAFTING = [name for name in ATTACKS if name != "Precomputed"]
#: They drop finished images between short phases, or take no steps to speak of.
NOT_REPLAYED = {"FGSM", "RandomNoise", "WorstCase", "APGD", "Square"}
_SMALL = {"steps": 6, "copies": 3, "scales": 2, "partners": 2, "noises": 2, "chains": 2, "passes": 12, "queries": 6}
_vae = cache(tiny_vae)


def small(name, surrogate=None, **settings):
    own = inspect.signature(ATTACKS[name]).parameters
    wanted = _SMALL | {"vae": _vae()} | ({"baseline_steps": 2, "steps": 7} if "baseline_steps" in own else {})
    settings = {key: value for key, value in wanted.items() if key in own} | settings
    return ATTACKS[name](suited(ATTACKS[name], surrogate or Net()), **settings)

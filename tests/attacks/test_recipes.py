"""A run resumes only under the recipe that began it, so an attack whose images change must raise its `recipe`."""

import json
from pathlib import Path

import pytest
import torch

from tests.attacks.test_shared import ATTACKS, CRAFTING, IMAGES, default_result

#: By attack and recipe. Add an entry with a new recipe, and never edit an old one.
RECORDED = json.loads(Path(__file__).with_name("recipes.json").read_bytes())


def sketch(images):
    """A few random sums of the perturbation. One pixel that another CPU rounds otherwise hardly moves them."""
    shift = (images - IMAGES).flatten()
    mixes = torch.randint(2, (6, len(shift)), generator=torch.Generator().manual_seed(0)) * 2 - 1
    return [round(value, 3) for value in (mixes.double() @ shift / shift.norm()).tolist()]


@pytest.mark.parametrize("name", CRAFTING)
def test_the_images_are_those_of_the_recipe(name):
    found, key = sketch(default_result(name)), f"{name} {ATTACKS[name].recipe}"
    assert found == pytest.approx(RECORDED.get(key, []), abs=0.1), f'raise the recipe, and record "{key}": {found}'

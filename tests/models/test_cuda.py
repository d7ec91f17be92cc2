"""What is decided from a card's description, with the card made up."""

from types import SimpleNamespace

import pytest
import torch

from lit_adv import RunError
from lit_adv.models.backends.cuda import check_card, images_in_gpu_pass

CARD = torch.device("cuda", 0)


@pytest.mark.parametrize(
    ("gib", "side", "scale", "images"), [(16, 224, 1, 64), (80, 224, 1, 256), (80, 224, 16, 16), (4, 2048, 16, 1)]
)
def test_the_size_of_a_pass_follows_the_cards_memory(monkeypatch, gib, side, scale, images):
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=gib * 2**30))
    assert images_in_gpu_pass(CARD, side**2, torch.bfloat16, scale) == images


def test_a_card_without_kernels_is_named(monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Tesla V100")
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 5))
    check_card(CARD)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    with pytest.raises(RunError, match="Tesla V100"):
        check_card(CARD)

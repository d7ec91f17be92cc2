"""A recorded step against the loop that it stands in for."""

import copy
from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lit_adv
from lit_adv.core.batch import Batch
from lit_adv.core.draws import Draws, Schedule
from lit_adv.engine import replay
from lit_adv.engine.estimators import Mean
from lit_adv.engine.recording import Program
from lit_adv.engine.transforms import Noise, Transform
from tests.small_attacks import CRAFTING, NOT_REPLAYED, small
from tests.support import Net, pictures

FIRST, SECOND = pictures(4, 16, dtype=torch.float64).split(2)


def replaying(attack):
    attack.replays.enabled = True
    return attack


def settled(attack):
    for images in (FIRST, SECOND):
        replaying(attack)(images)
    return attack


def watched(attack, images):
    steps = []
    attack.watchers[:] = [steps.append]
    outcome = attack.attack(Batch.of(images))
    seen = [(step.index, step.loss, step.preview) for step in steps]
    return outcome.images, vars(replace(outcome.cost, seconds=0)), seen


@pytest.mark.parametrize("name", sorted(set(CRAFTING) - NOT_REPLAYED))
def test_a_replay_gives_the_loops_images_costs_and_steps_on_a_later_batch(name):
    attack = replaying(small(name))
    attack(FIRST)
    kept, replayed = list(attack.replays.kept), attack.replays.replayed_steps
    torch.testing.assert_close(watched(attack, SECOND), watched(small(name), SECOND), rtol=1e-9, atol=1e-12)
    assert attack.replays.kept == kept and attack.replays.replayed_steps >= replayed + 3


@pytest.mark.parametrize("name", sorted(set(CRAFTING) - NOT_REPLAYED))
def test_a_third_batch_gives_the_loops_images_and_is_not_recorded(name, monkeypatch):
    attack, third = settled(small(name)), FIRST.flip(-1)
    if not name.startswith("Latent"):
        monkeypatch.delattr(replay, "Recording")
    torch.testing.assert_close(watched(attack, third), watched(small(name), third), rtol=1e-9, atol=1e-12)


def test_a_change_after_two_batches_is_noticed():
    def function(images):
        return model(images * gain)

    model, gain = Net(1), 1.0
    attack, wrapped = settled(small("MIFGSM", model)), settled(small("MIFGSM", function))
    assert [each.replays.kept[0].is_settled for each in (attack, wrapped)] == [True, False]
    model.load_state_dict(Net().state_dict())
    gain = -2.0
    assert torch.equal(attack(FIRST), small("MIFGSM")(FIRST))
    assert torch.equal(wrapped(FIRST), small("MIFGSM", function)(FIRST))
    settings = {}
    for name, value in {"momentum": 0.1, "eps": 0.01, "targeted": True, "seed": 3}.items():
        setattr(settled(attack), name, settings.setdefault(name, value))
        assert torch.equal(attack(FIRST), small("MIFGSM", **settings)(FIRST))


def test_a_replay_follows_new_weights_and_settings_and_leaves_earlier_results_alone():
    attack = replaying(small("MIFGSM", model := Net(1)))
    first = attack.attack(Batch.of(FIRST))
    kept = copy.deepcopy(first)
    model.load_state_dict(Net().state_dict())
    assert torch.equal(attack(SECOND), small("MIFGSM")(SECOND))
    attack.momentum = 0.1
    assert torch.equal(attack(SECOND), small("MIFGSM", momentum=0.1)(SECOND))
    assert torch.equal(first.clean, kept.clean) and torch.equal(first.images, kept.images)


def test_a_long_job_is_compiled_and_a_failing_compiler_costs_nothing():
    for compiler, used in (("aot_eager", "aot_eager"), ("none of that name", None)):
        attack = replaying(small("DIMIFGSM"))
        attack.replays.compile_from, attack.replays.compiler = 0, compiler
        assert torch.equal(attack(FIRST), small("DIMIFGSM")(FIRST))
        assert [replay.compiler for replay in attack.replays.kept] == [used]


class LateFlip(Noise):
    """No comparison of early steps could tell what this does."""

    calls = 0

    def __call__(self, images, draws):
        self.calls += 1
        return images.flip(-1) if self.calls > 4 else images * (1 + draws.copy)


class Declared(Transform):
    replayable = True

    def __init__(self, kind):
        self.kind, self.calls, self.gain = kind, 0, torch.ones((), dtype=torch.float64)

    def __call__(self, images, draws):
        self.calls += 1
        if self.kind == "counts":
            return images * 0.8**self.calls
        if self.kind == "rebinds":
            self.gain = self.gain * 0.8
        if self.kind == "branches" and images.mean() > 0:
            return images.flip(-1)
        return images * self.gain * draws.uniform(3, 1, 1)


@pytest.mark.parametrize("kind", ["undeclared", "counts", "rebinds", "branches", "true"])
def test_a_users_part_is_replayed_only_if_that_is_right(kind):
    def attack():
        return lit_adv.Composed(Net(), transforms=[LateFlip() if kind == "undeclared" else Declared(kind)])

    assert torch.equal((fast := replaying(attack()))(FIRST), attack()(FIRST))
    assert bool(fast.replays.replayed_steps) == (kind == "true")


@pytest.mark.parametrize("fault", ["raises", "differs"])
def test_a_faulty_replay_is_found_out(monkeypatch, fault):
    module = Program.module

    def faulty(program):
        return 1 / 0 if fault == "raises" else lambda *inputs: module(program)(*map(torch.clone, inputs))

    monkeypatch.setattr(Program, "module", faulty)
    attack = replaying(small("MIFGSM"))
    torch.testing.assert_close(watched(attack, FIRST), watched(small("MIFGSM"), FIRST))
    assert attack.replays.replayed_steps == 0


@given(st.lists(st.integers(0, 300), min_size=1, max_size=3), st.sampled_from([(), (3,), (2, 200)]), st.integers(0, 3))
def test_tabled_and_stacked_draws_are_each_copys_own(copies, shape, step):
    def drawn(draws):
        return torch.stack([draws.uniform(*shape), draws.normal(*shape), draws.at(1).within(2, *shape)], 1)

    root = Draws.for_images(FIRST, 0)
    schedule = Schedule(root, range(5, 9))
    drawn(schedule.now(tabled=True).of_copies(copies).at("view"))
    schedule.step += step
    expected = torch.cat([drawn(root.at(5 + step).of_copy(each).at("view")) for each in copies])
    assert torch.equal(drawn(schedule.now(tabled=True).of_copies(copies).at("view")), expected)


class Cramped(Net):
    room = 100

    def forward(self, x):
        if x.requires_grad and len(x) > self.room:
            raise torch.OutOfMemoryError("out of memory")
        return super().forward(x)


def test_running_out_of_memory_halves_the_batch_with_the_same_result(monkeypatch):
    images = pictures(7, 16, dtype=torch.float64)
    attack = lit_adv.Composed(Cramped(), steps=2, estimator=Mean(2), transforms=[Noise()])
    expected = watched(attack, images)[:2]
    monkeypatch.setattr(Cramped, "room", 2)
    for _ in range(2):
        torch.testing.assert_close(watched(attack, images)[:2], expected, rtol=0, atol=0)
    monkeypatch.setattr(Cramped, "room", 0)
    with pytest.raises(lit_adv.RunError, match="out of memory"):
        attack(images)

"""The figures of a run, against values worked out another way."""

import csv
from statistics import NormalDist, fmean

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning.pytorch import Trainer
from torch import nn

from lit_adv import FGSM, MIFGSM, Board, Evaluation, ImageNetSubset, InputError, RandomNoise, WorstCase
from lit_adv.core.statistics import mean_with_interval
from lit_adv.evaluation.transfer import transfer
from lit_adv.metrics.rates import wilson_interval
from lit_adv.reporting.run_table import run_table
from lit_adv.reporting.runs import load_runs
from lit_adv.reporting.transfer import TransferTable
from tests.support import Net, load, results, samples


@pytest.fixture
def run(world, tmp_path):
    def run(attack, batch_size=12, out="run", **scoring):
        evaluation = Evaluation(tmp_path / out, **scoring)
        data = ImageNetSubset(world.root, labels="predicted", batch_size=batch_size, check_labels=False)
        callbacks = [Board(evaluation), evaluation] if isinstance(attack, WorstCase) else [evaluation]
        trainer = Trainer(accelerator="cpu", callbacks=callbacks, logger=False, enable_progress_bar=False)
        (run.logged,) = trainer.test(attack, datamodule=data, verbose=False)
        return evaluation.results

    return run


def test_the_mean_weighs_each_target_alike_and_leaves_out_one_that_is_never_right():
    def model(clean, adversarial):
        return {"clean": torch.tensor(clean), "adversarial": torch.tensor(adversarial)}

    models = [model([0, 0, 0, 0], [1, 2, 2, 0]), model([0, 0, 1, 1], [0, 2, 2, 2]), model([1] * 4, [2] * 4)]
    found = transfer(models, torch.zeros(4), torch.full((4,), 2))
    assert (found["models"], found["success_rate"], found["targeted_success_rate"]) == (2, (3 / 4 + 1 / 2) / 2, 1 / 2)


@given(st.lists(st.booleans(), min_size=1, max_size=40), st.integers(1, 4))
def test_copies_of_one_target_have_its_own_interval(hits, copies):
    rows = torch.tensor([hits] * copies)
    mean, interval = mean_with_interval(rows, torch.ones_like(rows))
    assert [mean, *interval] == pytest.approx([fmean(hits), *wilson_interval(sum(hits), len(hits))])


@pytest.mark.parametrize(
    ("images", "rate", "correlation"),
    [(10, 0.5, 0.6), (30, 0.9, 0.95), (100, 0.97, 0.95), (100, 0.5, 0), (200, 0.3, 0.6)],
)
def test_the_means_interval_covers_the_truth(images, rate, correlation):
    generator, trials, targets = torch.Generator().manual_seed(0), 1500, 5

    def events(probability):
        shared, own = (torch.randn(trials, rows, images, generator=generator) for rows in (1, targets))
        return correlation**0.5 * shared + (1 - correlation) ** 0.5 * own < NormalDist().inv_cdf(probability)

    pairs = [(hits, among) for hits, among in zip(events(rate), events(0.85), strict=True) if among.any(1).all()]
    covered = fmean(low <= rate <= high for _, (low, high) in (mean_with_interval(*pair) for pair in pairs))
    assert 0.935 < covered < 0.99


class Never(nn.Module):
    """Disagrees with a network on every image."""

    def __init__(self):
        super().__init__()
        self.register_buffer("answer", torch.eye(10)[9])

    def forward(self, images):
        return self.answer + 0 * images.mean((1, 2, 3))[:, None]


def near(seed):
    """Often agrees with Net(0), with weights of its own."""
    network, other = Net(0), Net(seed)
    with torch.no_grad():
        for ours, theirs in zip(network.parameters(), other.parameters(), strict=True):
            ours.lerp_(theirs, 0.15)
    return network


def test_the_mean_error_rates_and_logged_figures_follow_from_the_predictions(run, tmp_path):
    found = run(MIFGSM(Net(), eps=3 / 255), targets=[near(1), near(2), Never()])
    rows, rates, errors = samples(tmp_path / "run"), [], {}
    for name in ("Net#2", "Net#3", "Never"):
        clean, attacked = ([row[f"{name}/{key}"] == row["label"] for row in rows] for key in ("clean", "adversarial"))
        errors[name] = 1 - fmean(attacked), fmean(clean) - fmean(attacked)
        rates += (
            [fmean(not after for before, after in zip(clean, attacked, strict=True) if before)] if any(clean) else []
        )
    assert len(rates) == 2 and 0 < fmean(rates) < 1
    runs, _ = load_runs([tmp_path / "run"])
    mean = TransferTable(runs).mean(0)
    assert mean.value == pytest.approx(fmean(rates)) == found["transfer"]["success_rate"]
    assert mean.interval == found["transfer"]["intervals"]["success_rate"] and mean.interval[0] < mean.value
    for index, metric in enumerate(("error_rate", "added_error")):
        table = TransferTable(runs, metric)
        assert {name: table.cells[0][name].value for name in errors} == pytest.approx(
            {n: e[index] for n, e in errors.items()}
        )
        assert table.mean(0).value == pytest.approx(fmean(each[index] for each in errors.values()))
    wrong = round(12 * errors["Net#2"][0])
    assert TransferTable(runs, "error_rate").cells[0]["Net#2"].interval == pytest.approx(wilson_interval(wrong, 12))
    assert (run.logged["success_rate/Net#2"], run.logged["transfer/success_rate"]) == pytest.approx(
        (rates[0], mean.value)
    )
    assert any("Right on no clean image" in note and "Never" in note for note in run_table(found).notes)


def test_feature_shifts_are_the_mean_relative_distances(run, world, tmp_path):
    network = Net()
    shifts = run(FGSM(network), feature_shifts=True)["feature_shifts"]
    images = torch.stack([load(tmp_path / "run/images" / f"{row['id']}.png") for row in samples(tmp_path / "run")])
    assert len(shifts) > 1
    for layer, shift in shifts.items():
        seen = []
        with network.get_submodule(layer).register_forward_hook(lambda *call: seen.append(call[2].flatten(1).clone())):  # noqa: B023
            network(world.images), network(images)
        assert shift == pytest.approx(((seen[1] - seen[0]).norm(dim=1) / seen[0].norm(dim=1)).mean().item(), rel=1e-4)


def test_a_defence_that_the_attack_did_not_know_says_so_and_has_no_star(cli, world, tmp_path):
    printed = cli(world.command("blind", "--eval.defences", "[bits:2]")).out
    assert "behind bits:2 (unknown to the attack)" in printed
    cli(world.command("adapted", "--defence=bits:2"))
    cli("report", "blind", "adapted", "--out", "report")
    with (tmp_path / "report/table.csv").open(encoding="utf-8") as file:
        marks = {row["model"]: row["white_box"] for row in csv.DictReader(file) if row["metric"] == "success_rate"}
    assert marks[f"{world.surrogate} behind bits:2 (unknown to the attack)"] == "False"
    assert marks[f"{world.surrogate} behind bits:2"] == "True"
    assert results(tmp_path / "adapted")["attack"]["settings"]["defence"] == "bits:2"


class Noisy(Net):
    def forward(self, images):
        logits = super().forward(images)
        return logits + 3 * torch.randn_like(logits)


def test_a_random_model_is_named_and_no_column_counts_a_flip_by_chance(run, tmp_path):
    found = run(RandomNoise(Net(), eps=1 / 255), targets=[Noisy()], defences=["bits:7"], corruptions=["jpeg:100"])
    assert found["models"]["Noisy"]["random"] and not found["models"]["Net"]["random"]
    assert "Noisy (random) *" in [row[0] for row in run_table(found).rows]
    answers = [{value for key, value in row.items() if key.startswith("Noisy/")} for row in samples(tmp_path / "run")]
    assert all(len(each) == 1 for each in answers) and len(set.union(*answers)) > 3


class Flat(Net):
    """Has no gradient on the brightest images."""

    def __init__(self, above):
        super().__init__()
        self.above = above

    def forward(self, images):
        bright = images.mean((1, 2, 3), keepdim=True) > self.above
        return super().forward(torch.where(bright, images.detach(), images))


def test_images_without_a_gradient_are_counted_and_many_end_the_run(run, world, tmp_path):
    means = world.images.mean((1, 2, 3)).sort(descending=True).values
    found = run(FGSM(Flat(float(means[:2].mean())), precision="fp32"))
    assert found["stalled"] == 1 and "1 of 12 images gave no gradient" in "".join(run_table(found).notes)
    for _ in range(2):
        with pytest.raises(InputError, match=r"no gradient on 2 of 12 .* lit-adv audit"):
            run(FGSM(Flat(float(means[1:3].mean())), precision="fp32"), 1, "many")
    assert not (tmp_path / "many/results.json").exists()


def test_targets_that_give_only_probabilities_or_classes(run):
    network = near(1)
    targets = [network, lambda images: network(images).softmax(1), lambda images: network(images).argmax(1).tolist()]
    first, *others = list(run(FGSM(Net()), targets=targets, defences=["bits:3"])["models"].values())[1:]
    assert [(each["counts"], each["defences"]) for each in others] == [(first["counts"], first["defences"])] * 2


def test_snapshots_and_curves_of_an_attack_that_finishes_images_early(run, tmp_path):
    curve = run(WorstCase(Net(), eps=2 / 255), snapshots=[1, 5])["curve"]
    losses = [point["delta_accuracy"] for point in curve]
    assert losses == sorted(losses) and losses[-1] > 0
    assert len(list((tmp_path / "run/tensorboard").iterdir())) == 2

"""No figure is reused from other code, other weights or another service."""

import json
import shutil
import sys
from contextlib import nullcontext

import numpy as np
import pytest
import torch
import yaml
from lightning.pytorch import Trainer
from torch import nn

from lit_adv import (
    FGSM,
    MIFGSM,
    TRAP,
    Composed,
    Evaluation,
    ImageNetSubset,
    InputError,
    LatentMagic,
    RandomNoise,
    RunError,
)
from lit_adv.attacks.base import Attack
from lit_adv.engine.estimators import Mean
from lit_adv.engine.spaces import Latent
from lit_adv.engine.updates import Adam
from lit_adv.evaluation.describe import describe_attack
from lit_adv.reporting.run_table import run_table
from tests.support import REPOSITORY, Net, contents, outcome, pictures, results, tiny_vae


@pytest.fixture
def attacked(monkeypatch):
    ids, attack = [], Attack.attack
    monkeypatch.setattr(Attack, "attack", lambda self, batch: ids.extend(batch.ids) or attack(self, batch))
    return ids


@pytest.fixture
def run(world, tmp_path):
    def run(attack, out="run", batches=None, **scoring):
        evaluation = Evaluation(tmp_path / out, **scoring)
        options = {"logger": False, "enable_progress_bar": False, "limit_test_batches": batches}
        data = ImageNetSubset(world.root, labels="predicted", batch_size=6)
        Trainer(accelerator="cpu", callbacks=[evaluation], **options).test(attack, datamodule=data, verbose=False)
        return evaluation.results

    return run


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes a user's files, and forgets them as a new process would."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "path", list(sys.path))
    names = set()

    def write(**files):
        names.update(files)
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(text)
        for name in names:
            sys.modules.pop(name, None)

    yield write
    write()


class Scale(nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.factor = factor

    def forward(self, images):
        return self.factor * images


def test_a_wrapped_surrogate_is_a_column_of_its_own(run):
    network = Net()
    found = run(FGSM(nn.Sequential(network)), targets=[nn.Sequential(Scale(0), network), nn.Sequential(network)])
    assert list(found["models"]) == ["Sequential", "Sequential#2"]
    assert (
        found["models"]["Sequential#2"]["success_rate"] in (0, None) and found["models"]["Sequential"]["success_rate"]
    )


def test_defences_of_one_class_are_rows_of_their_own(run):
    found = run(FGSM(Net()), defences=[Scale(1), Scale(0), Scale(1)], corruptions=[Scale(0)])
    model = found["models"]["Net"]
    assert list(model["destruction_rate"]) == ["Scale"] and list(model["defences"]) == ["Scale#2", "Scale"]
    assert model["defences"]["Scale#2"]["success_rate"] == model["success_rate"] > 0
    assert not model["defences"]["Scale"]["success_rate"]


def test_a_changed_target_or_defence_is_only_scored_again(run, attacked):
    run(FGSM(Net()), targets=[nn.Sequential(Net(1))], defences=[Scale(1)])
    changed = {"targets": [nn.Sequential(Net(0))], "defences": [Scale(0)]}
    again = run(FGSM(Net()), **changed)
    assert len(attacked) == again["reused"] == 12
    assert again["models"] == run(FGSM(Net()), "fresh", **changed)["models"]


ATTACK = """import lit_adv
class Mine(lit_adv.FGSM):
    def craft(self, job):
        from helpers import weaken
        return weaken(job.images, super().craft(job))
"""
HELPERS = "from constants import SHARE\ndef weaken(clean, images):\n    return clean.lerp(images, SHARE)\n"


def test_an_edit_to_what_an_attack_imports_makes_another_run(cli, world, tmp_path, project, attacked):
    project(mine=ATTACK, helpers=HELPERS, constants="SHARE = 0.5")
    cli(world.command("run", attack="mine.Mine"))
    project(constants="SHARE = 0.5  # a comment")
    assert "Reused 12 of 12" in cli(world.command("run", attack="mine.Mine")).out
    project(constants="SHARE = 1.0")
    before = contents(tmp_path / "run")
    assert "the code of Mine has changed" in cli(world.command("run", attack="mine.Mine"), status=2).err
    assert contents(tmp_path / "run") == before and len(attacked) == 12


def test_the_default_folder_makes_way_after_an_edit(cli, world, tmp_path, project, attacked):
    command = world.command("", attack="mine.Mine")[:-2]
    for share in (0.5, 1.0, 1.0, 0.5):
        project(mine=ATTACK, helpers=HELPERS, constants=f"SHARE = {share}")
        assert f"L∞ {16 * share:.0f}/255" in cli(command).out
    assert len(attacked) == 24 and len(list(tmp_path.glob("runs/*"))) == 2


def test_an_edit_to_a_part_makes_another_run(cli, world, project):
    part = "from lit_adv.engine.transforms import Transform\nclass Dim(Transform):\n"
    part += "    def __call__(self, images, *_): return images * {}\n"
    command = world.command("run", "--model.transforms", "[parts.Dim]", "--model.steps", 1, attack="Composed")
    project(parts=part.format(0.5))
    cli(command)
    project(parts=part.format(0.6))
    assert "the code of Composed has changed" in cli(command, status=2).err


MODEL = """from tests.support import Net
from tuning import GAIN
class Mine(Net):
    def __init__(self): super().__init__(classes=4)
    def forward(self, images): return super().forward(GAIN * images + 1 - GAIN)
"""


def test_an_edited_model_is_refused_as_surrogate_and_scored_again_as_target(cli, world, tmp_path, project):
    options = ["--data.labels", "predicted", "--data.check_labels", "false"]
    surrogate = world.command("a", *options, "--model.surrogate", "net.py:Mine")
    target = world.command("b", *options, "--eval.targets", "[net.py:Mine]")
    project(net=MODEL, tuning="GAIN = 1")
    cli(surrogate), cli(target)
    assert "Scoring again" not in cli(target).err
    project(tuning="GAIN = 0.001")
    assert "code or structure of net.py:Mine" in cli(surrogate, status=2).err
    assert "Scoring again" in cli(target).err
    assert not results(tmp_path / "b")["models"]["net.py:Mine"]["success_rate"]


@pytest.fixture
def service(tmp_path):
    """A function whose answers come from a file, which no digest of its code can see."""
    path = tmp_path / "served.pt"

    def ask(images):
        network = Net()
        network.load_state_dict(torch.load(path))
        return network(images).argmax(1).numpy()

    ask.serve = lambda seed: torch.save(Net(seed).state_dict(), path)
    ask.serve(0)
    return ask


@pytest.mark.parametrize("batches", [None, 1], ids=["finished", "unfinished"])
def test_a_swapped_service_is_scored_again(run, service, batches):
    with pytest.raises(RunError) if batches else nullcontext():
        run(FGSM(Net()), batches=batches, targets=[service])
    service.serve(1)
    assert run(FGSM(Net()), targets=[service])["models"] == run(FGSM(Net()), "fresh", targets=[service])["models"]


def test_a_service_keeps_its_scores_only_while_its_run_is_unfinished(run, service, capsys):
    with pytest.raises(RunError, match="Only 6 of 12"):
        run(FGSM(Net()), batches=1, targets=[service])
    assert run(FGSM(Net()), targets=[service])["reused"] == 6 and "Scoring again" not in capsys.readouterr().err
    run(FGSM(Net()), targets=[service])
    assert "Scoring again" in capsys.readouterr().err


def test_images_made_for_one_service_are_not_scored_as_anothers(run, service):
    first = run(RandomNoise(service))
    assert run(RandomNoise(service))["models"] == first["models"]
    service.serve(1)
    with pytest.raises(InputError, match="no longer gives the same answers"):
        run(RandomNoise(service))


def test_a_random_service_is_told_from_another_by_more_than_its_own_noise(run, service):
    def flaky(images):
        return np.where(np.random.rand(len(images)) < 0.1, 9, service(images))

    for _ in range(2):
        run(RandomNoise(flaky))
    service.serve(1)
    with pytest.raises(InputError, match="no longer gives the same answers"):
        run(RandomNoise(flaky))


def test_a_service_that_a_rerun_does_not_name_is_dropped(run, service):
    run(FGSM(Net()), targets=[service])
    assert list(run(FGSM(Net()))["models"]) == ["Net"]


def test_what_a_surrogate_reads_as_it_runs_counts(run, monkeypatch):
    network = Net()

    def model(images):
        import os

        return network(images * float(os.environ["GAIN"]))

    monkeypatch.setenv("GAIN", "1")
    run(FGSM(model))
    monkeypatch.setenv("GAIN", "0.5")
    with pytest.raises(InputError, match="no longer gives the same answers"):
        run(FGSM(model))


def test_a_target_that_a_rerun_does_not_name_is_marked_or_dropped(cli, world, tmp_path):
    shutil.copy(world.root.parent / "b.pt", "mine.pt")
    mine = "test_resnet@mine.pt:size=32:mean=0.5:std=0.5"
    cli(world.command("run", "--eval.targets", f"[{mine}]"))
    assert f"{mine} †" in cli(world.command("run")).out
    assert "may have changed since" in " ".join(cli("report", "run").out.split())
    shutil.copy(world.root.parent / "a.pt", "mine.pt")
    assert "Dropping the scores" in cli(world.command("run")).err
    assert list(results(tmp_path / "run")["models"]) == [world.surrogate]
    assert mine not in (tmp_path / "run/samples.csv").read_text() + (tmp_path / "run/config.yaml").read_text()


@pytest.mark.parametrize("kind", [MIFGSM, Attack])
def test_a_run_under_an_earlier_recipe_reports_and_is_not_continued(cli, world, monkeypatch, kind):
    cli(world.command("run"))
    monkeypatch.setattr(kind, "recipe", 99)
    assert f"of {kind.__name__}, and recipe 99" in cli(world.command("run"), status=2).err
    assert "MIFGSM" in cli("report", "run").out


def test_our_own_attacks_and_parts_are_known_by_recipe_and_not_by_code():
    parts = {"space": Latent(tiny_vae()), "update": Adam(0.1), "estimator": Mean()}
    for attack in (
        Composed(Net(), **parts),
        LatentMagic(Net(), vae=tiny_vae()),
        TRAP(Net(), layer="early"),
    ):
        assert describe_attack(attack, pictures(1)).code is None


def as_release_0_1_wrote_it(folder):
    manifest = json.loads((folder / "run.json").read_text())
    old = json.loads((REPOSITORY / "tests/format_1/run/run.json").read_text())
    manifest = {key: manifest[key] for key in old}
    manifest["attack"] = {key: manifest["attack"][key] for key in old["attack"]}
    facts = next(iter(old["models"].values()))
    manifest["models"] = {name: {key: each[key] for key in facts} for name, each in manifest["models"].items()}
    (folder / "run.json").write_text(json.dumps(manifest))
    (folder / "records.jsonl").write_text((folder / "records.jsonl").read_text().replace(',"stalled":false', ""))


class Own(FGSM):
    pass


def test_an_old_folder_is_not_trusted_for_the_users_code(cli, run, world, tmp_path, capsys):
    for out, attack in (("attack", Own(world.surrogate)), ("model", FGSM(Net()))):
        run(attack, out)
        as_release_0_1_wrote_it(tmp_path / out)
        with pytest.raises(InputError, match="kept no record of the code"):
            run(attack, out)
    scoring = {"targets": [Net(classes=4), world.target], "defences": [Scale(1), "bits:3"]}
    run(FGSM(world.surrogate), **scoring)
    as_release_0_1_wrote_it(tmp_path / "run")
    assert run(FGSM(world.surrogate), **scoring)["reused"] == 12
    assert "has changed since: Net, Scale." in capsys.readouterr().err
    as_release_0_1_wrote_it(tmp_path / "run")
    models = run(FGSM(world.surrogate))["models"]
    assert list(models) == [world.surrogate, world.target] and list(models[world.target]["defences"]) == ["bits:3"]


def test_an_image_that_the_old_release_left_unchanged_is_attacked(cli, tmp_path, attacked):
    shutil.copytree(REPOSITORY / "tests/format_1", tmp_path, dirs_exist_ok=True)
    first, *others = map(json.loads, (tmp_path / "run/records.jsonl").read_text().splitlines())
    first["quality"] |= {"linf": 0.0, "l2": 0.0, "ssim": 1.0, "psnr": None}
    (tmp_path / "run/records.jsonl").write_text("".join(json.dumps(each) + "\n" for each in (first, *others)))
    assert "Reused 3 of 4" in cli("test", "--config", "run/config.yaml").out
    assert attacked == ["ant/1"]


def test_the_config_repeats_and_resumes_the_run_from_elsewhere(cli, world, tmp_path, project, attacked, monkeypatch):
    project(mine=ATTACK, helpers=HELPERS, constants="SHARE = 0.5")
    shutil.copytree(world.root.parent, "world")
    names = [each.replace(str(world.root.parent), "world") for each in (world.surrogate, world.target)]
    options = ["--model.surrogate", names[0], "--eval.targets", f"[{names[1]}]", "--data.root", "world/data"]
    command = world.command("run", *options, "--defence", "jpeg:75", attack="mine.Mine")
    cli(command)
    (tmp_path / "elsewhere").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir("elsewhere")
        patch.setattr(sys, "path", [each for each in sys.path if each != str(tmp_path)])
        project()
        cli("test", "--config", "../run/config.yaml")
        assert len(attacked) == 12
        cli("test", "--config", "../run/config.yaml", "--out", "again")
    assert outcome(tmp_path / "elsewhere/again") == outcome(tmp_path / "run")
    assert "Reused 12" in cli(command).out
    assert list(results(tmp_path / "run")["models"]) == [f"{names[0]} behind jpeg:75", names[1]]


def test_the_config_of_a_python_object_loads_nothing_in_its_place(cli, run, tmp_path):
    assert "Reused" not in "".join(run_table(run(FGSM(Net()))).notes)
    config = yaml.safe_load((tmp_path / "run/config.yaml").read_text())
    assert config["model"]["init_args"]["surrogate"] == "<Net, given from Python>"
    assert "given from Python" in cli("test", "--config", "run/config.yaml", status=2).err

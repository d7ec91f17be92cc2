import json
import shutil
import subprocess
import sys

import pytest
import torch
from lightning.pytorch import Trainer
from PIL import Image
from torch.utils.data import DataLoader, TensorDataset

from lit_adv import MIFGSM, Board, Classifier, Evaluation, ImageNetSubset
from lit_adv.attacks.base import Attack
from lit_adv.models.loading import load_classifier
from lit_adv.reporting.report import write_report
from lit_adv.runs.folder import RunFolder
from tests.support import REPOSITORY, Net, contents, load, outcome, pictures, results, samples, save, tiny_vae


@pytest.fixture
def attacked(monkeypatch):
    """The ids that reach an attack."""
    ids, attack = [], Attack.attack
    monkeypatch.setattr(Attack, "attack", lambda self, batch: ids.extend(batch.ids) or attack(self, batch))
    return ids


@pytest.fixture
def own_world(world, tmp_path):
    """A copy that a test may damage."""
    shutil.copytree(world.root.parent, tmp_path / "world")
    moved = [name.replace(str(world.root.parent), str(tmp_path / "world")) for name in (world.surrogate, world.target)]
    return type(world)(tmp_path / "world" / "data", *moved, world.images, world.labels)


def test_the_saved_images_give_the_reported_table(cli, world, tmp_path):
    run = tmp_path / "run"
    printed = cli(world.command(run, "--model.eps", "8/255", "--eval.targets", f"[{world.target}]")).out
    found, rows = results(run), samples(run)
    images = torch.stack([load(run / "images" / f"{row['id']}.png") for row in rows])
    assert [int(row["label"]) for row in rows] == world.labels.tolist()
    assert ((images - world.images) * 255).abs().max().round() == 8 == round(found["quality"]["linf"] * 255)
    for name, white_box in ((world.surrogate, True), (world.target, False)):
        predictions, scores = load_classifier(name).network(2 * images - 1).argmax(1), found["models"][name]
        assert [int(row[f"{name}/adversarial"]) for row in rows] == predictions.tolist()
        assert scores["accuracy"] == int((predictions == world.labels).sum()) / 12
        assert scores["white_box"] == white_box
        assert f"{100 * scores['success_rate']:.1f}" in printed
    assert found["transfer"]["success_rate"] == pytest.approx(found["models"][world.target]["success_rate"])
    assert (found["format"], found["images"], found["passes_per_image"]) == (1, 12, 10)


def test_a_jpeg_is_saved_as_a_png_within_the_budget(cli, world, tmp_path):
    source = save(world.images[0], tmp_path / "photos" / "a.JPEG")
    cli(world.command("run", "--data.root", source.parent))
    assert ((load(tmp_path / "run/images/a.png") - load(source)) * 255).abs().max().round() == 16
    assert results(tmp_path / "run")["data"]["labels"] == "predicted"


def test_the_saved_config_repeats_the_run(cli, world, tmp_path):
    options = ["--model.steps", 6, "--model.seed", 2, "--data.limit", 5, "--eval.corruptions", "[noise:0.1]"]
    cli(world.command("first", *options, attack="TRAP"))
    cli("test", "--config", "first/config.yaml", "--out", "second")
    assert outcome(tmp_path / "first") == outcome(tmp_path / "second")


def test_undefined_values_are_null(cli, world, tmp_path):
    cli(world.command("run", "--model.eps", 0, "--eval.corruptions", "[jpeg:75]"))
    found = results(tmp_path / "run")
    scores = found["models"][world.surrogate]
    assert (found["quality"]["psnr"], scores["sdm"], scores["destruction_rate"]) == (None, None, {"jpeg:75": None})


def test_seeded_targets_are_recorded(cli, world, tmp_path):
    cli(world.command("run", "--model.targeted", "true", "--model.eps", "64/255"))
    rows = samples(tmp_path / "run")
    assert all(row["target"] not in ("", row["label"]) for row in rows)
    hits = sum(row["target"] == row[f"{world.surrogate}/adversarial"] for row in rows)
    assert results(tmp_path / "run")["models"][world.surrogate]["targeted_success_rate"] == hits / 12 > 0


def test_an_interrupted_run_resumes_with_another_batch_size(cli, world, tmp_path, attacked):
    cli(world.command("whole", attack="BSR"), "--model.copies", 2)
    attacked.clear()
    command = [*world.command("run", attack="BSR"), "--model.copies", 2]
    assert "Only 5 of 12" in cli(command, "--data.batch_size", 5, "--trainer.limit_test_batches", 1, status=1).err
    assert not (tmp_path / "run/results.json").exists()
    cli(command, "--data.batch_size", 4)
    assert len(attacked) == len(set(attacked)) == 12
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


def test_a_lost_or_damaged_image_is_made_again(cli, world, tmp_path, attacked):
    cli(world.command("run"))
    before = outcome(tmp_path / "run")
    (tmp_path / "run/images/ant/00.png").unlink()
    (tmp_path / "run/images/dog/11.png").write_bytes(b"torn")
    cli(world.command("run"))
    assert attacked[12:] == ["ant/00", "dog/11"]
    assert outcome(tmp_path / "run") == before


@pytest.mark.parametrize("attack", ["MIFGSM", "LatentMagic"])
def test_more_targets_and_corruptions_are_only_scored(cli, world, tmp_path, attacked, attack):
    tiny_vae().save_pretrained(tmp_path / "vae")
    own = ["--model.steps", 2] + ["--model.vae", tmp_path / "vae"] * (attack == "LatentMagic")
    more = ["--eval.targets", f"[{world.target}]", "--eval.corruptions", "[noise:0.2]", "--eval.defences", "[bits:2]"]
    cli(world.command("run", *own, attack=attack))
    cli(world.command("run", *own, *more, attack=attack))
    cli(world.command("run", *own, attack=attack))
    assert len(attacked) == 12
    cli(world.command("whole", *own, *more, attack=attack))
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


CHANGES = {
    "eps was": lambda world: ["--model.eps", "8/255"],
    "the attack was MIFGSM": lambda world: ["--model", "PGD"],
    "size was 32": lambda world: ["--data.size", 24],
    "no longer include": lambda world: ["--data.limit", 4],
    "label or target has changed": lambda world: ["--data.labels", "predicted"],
    "has changed for ant/00": lambda world: save(world.images[0].flip(1), world.root / "ant/00.png") and [],
    "also include ant/new": lambda world: save(world.images[0], world.root / "ant/new.png") and [],
    "the weights of": lambda world: shutil.copy(world.root.parent / "b.pt", world.root.parent / "a.pt") and [],
}


@pytest.mark.parametrize("difference", CHANGES)
def test_another_run_is_refused_and_overwrites_nothing(cli, own_world, tmp_path, difference):
    cli(own_world.command("run"))
    before = contents(tmp_path / "run")
    assert difference in cli(own_world.command("run", *CHANGES[difference](own_world)), status=2).err
    assert contents(tmp_path / "run") == before


@pytest.mark.parametrize("cure", ["mend", "remove"])
def test_an_unreadable_image_costs_no_other(cli, own_world, tmp_path, attacked, cure):
    path = own_world.root / "bee/04.png"
    whole = path.read_bytes()
    path.write_bytes(whole[:200])
    assert "bee/04.png" in cli(own_world.command("run", "--data.batch_size", 2), status=2).err
    assert len(attacked) == 11 and not (tmp_path / "run/results.json").exists()
    path.write_bytes(whole) if cure == "mend" else path.unlink()
    cli(own_world.command("run"))
    assert results(tmp_path / "run")["images"] == len(attacked) == (12 if cure == "mend" else 11)


def test_two_runs_cannot_share_a_folder(cli, world, tmp_path):
    (holder := RunFolder(tmp_path / "run")).lock()
    assert "Another run is using" in cli(world.command("run"), status=2).err
    holder.unlock()
    cli(world.command("run"))


def test_a_folder_of_the_users_is_not_overwritten(cli, world, tmp_path):
    save(world.images[0], tmp_path / "mine/images/a.png")
    assert "not a run folder" in cli(world.command("mine"), status=2).err
    assert list(contents(tmp_path / "mine")) == ["images/a.png"]


def test_a_full_disk_is_an_error_and_the_run_resumes(cli, world, tmp_path, monkeypatch):
    # One batch size throughout: torch rounds a convolution differently in a smaller batch.
    batches = ["--data.batch_size", 3]
    cli(world.command("whole", *batches))
    write_bytes, room = type(tmp_path).write_bytes, iter(range(9, -99, -1))

    def filling(path, content):
        if next(room) <= 0:
            write_bytes(path, content[:10])
            raise OSError(28, "No space left on device")
        return write_bytes(path, content)

    with monkeypatch.context() as patch:
        patch.setattr(type(tmp_path), "write_bytes", filling)
        assert "No space left" in cli(world.command("run", *batches), status=1).err
    assert contents(tmp_path / "run/images").items() < contents(tmp_path / "whole/images").items()
    cli(world.command("run", *batches))
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


class Dither(torch.nn.Module):
    def forward(self, images):
        return images + torch.randn_like(images)


def test_from_python_with_modules_and_a_random_defence(world, tmp_path):
    def run(name, batch_size):
        evaluation = Evaluation(
            tmp_path / name, [Net(1), Classifier(Net(0), "twin")], defences=[Dither(), "resize_pad:1.5"]
        )
        data = ImageNetSubset(world.root, labels="predicted", batch_size=batch_size)
        trainer = Trainer(accelerator="cpu", callbacks=[evaluation], logger=False, enable_progress_bar=False)
        return trainer.test(MIFGSM(Net(0), eps=4 / 255), datamodule=data, verbose=False)[0], evaluation.results[
            "models"
        ]

    logged, models = run("a", 12)
    assert {name: model["white_box"] for name, model in models.items()} == {"Net": True, "Net#2": False, "twin": True}
    assert models["Net"]["defences"]["Dither"]["clean_accuracy"] < 1
    assert logged["success_rate"] == pytest.approx(models["Net"]["success_rate"])
    assert run("b", 5)[1] == models
    assert run("a", 5)[0] == pytest.approx(logged), "a resumed run returns the metrics of all its images"


def test_a_snapshot_is_the_run_that_stops_there(cli, world, tmp_path):
    cli(world.command("long", "--model.step_size", "2/255", "--eval.snapshots", "[3]"))
    cli(world.command("short", "--model.step_size", "2/255", "--model.steps", 3))
    (early, late), short = results(tmp_path / "long")["curve"], results(tmp_path / "short")
    assert (early["step"], late["step"]) == (3, 10)
    assert early["ssim"] == pytest.approx(short["quality"]["ssim"])
    assert early["delta_accuracy"] == short["models"][world.surrogate]["delta_accuracy"]


def test_a_folder_of_format_1_opens_whole(cli, tmp_path, attacked):
    """tests/format_1 was written by release 0.1.0. Never regenerate it."""
    shutil.copytree(REPOSITORY / "tests/format_1", tmp_path, dirs_exist_ok=True)
    before = outcome(tmp_path / "run")
    assert "TRAP" in cli("report", "run", "--out", "report").out
    cli("test", "--config", "run/config.yaml", "--data.root", "data", "--out", "run")
    after = outcome(tmp_path / "run")
    assert not attacked and after[:2] == before[:2]
    for name, scores in before[2]["models"].items():
        assert json.dumps(scores["counts"]) == json.dumps(after[2]["models"][name]["counts"])


def test_a_raised_limit_adds_the_images(cli, world, tmp_path, attacked):
    for limit in (3, 8):
        printed = cli(world.command("run", "--data.limit", limit)).out
    assert "Reused 3 of 8 images" in printed and len(attacked) == 8
    cli(world.command("run"))
    assert len(attacked) == 12
    cli(world.command("whole"))
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


def test_nothing_of_the_users_is_deleted(cli, world, tmp_path):
    def keep(*names):
        for name in names:
            (tmp_path / "run" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "run" / name).write_text("mine")

    keep(".partial/a", ".lit-adv-partial/b")
    cli(world.command("run", "--data.limit", 2))
    keep("progress/notes.jsonl")
    cli(world.command("run"))
    assert list(contents(tmp_path / "run").values()).count(b"mine") == 3


@pytest.mark.parametrize("name", ["run.json", ".lock", "report.html"])
def test_a_file_of_the_users_with_one_of_our_names_is_kept(cli, world, tmp_path, name):
    (tmp_path / "run").mkdir()
    (tmp_path / "run" / name).write_text('{"format": 1}')
    assert name in cli(world.command("run"), status=2).err
    assert (tmp_path / "run" / name).read_text() == '{"format": 1}'


def test_a_file_name_that_is_no_unicode_resumes(cli, world, tmp_path, attacked):
    save(world.images[0], tmp_path / "photos" / "caf\udce9.png")
    for _ in range(2):
        cli(world.command("run", "--data.root", "photos"))
    assert attacked == ["caf\udce9"]


def test_a_report_reads_runs_without_torch():
    program = "import sys, lit_adv.reporting.transfer, lit_adv.runs.spreadsheet; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], cwd=REPOSITORY, check=True)


@pytest.mark.parametrize("loaded", [False, True], ids=["dataset", "loader"])
def test_grey_oblong_images_from_python_resume(tmp_path, attacked, loaded):
    images = pictures(6)[:, :1, :16]
    dataset = TensorDataset(images, Net(channels=1)(images).argmax(1))

    def run(out, *targets):
        evaluation = Evaluation(tmp_path / out, list(targets), defences=["jpeg:75"])
        callbacks = [evaluation, Board(evaluation)]
        trainer = Trainer(accelerator="cpu", callbacks=callbacks, logger=False, enable_progress_bar=False)
        trainer.test(MIFGSM(Net(channels=1)), DataLoader(dataset, 4) if loaded else dataset, verbose=False)
        return evaluation.results

    run("run")
    assert run("run", Net(0, channels=1).half()) == results(tmp_path / "run") and len(attacked) == 6
    run("whole", Net(0, channels=1).half())
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")
    with Image.open(next((tmp_path / "run/images").iterdir())) as saved:
        assert (saved.mode, saved.size) == ("L", (24, 16))
    assert "6 images of 16×24 px" in write_report([tmp_path / "run"])[0].notes[0]


def test_what_was_assumed_is_printed_first_and_kept(cli, world, tmp_path):
    finished = cli(
        world.command("run", "--model.surrogate", world.surrogate.partition(":mean")[0]), "--data.check_labels=false"
    )
    notes = results(tmp_path / "run")["notes"]
    reported = " ".join(cli("report", "run").out.split())
    assert notes and all(note in finished.err and note in reported for note in notes)

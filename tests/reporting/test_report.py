import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from lit_adv.reporting.sheets import Tile, perturbation_tile, sheet
from tests.support import REPOSITORY, contents, pictures, results, samples, save

HOSTILE = r"=1+1 | <b>$\input{x}_% [a](b) 模型"


@pytest.fixture
def two_runs(cli, world):
    targets = ["--eval.targets", f"[{world.target}]"]
    cli(world.command("runs/a", *targets, "--eval.label", HOSTILE))
    cli(world.command("runs/b", *targets, "--model.steps", 6, "--model.aligned", "true", attack="TRAP"))


def test_the_table_in_every_form(cli, world, tmp_path, two_runs):
    printed = cli("report", "runs", "--out", "report").out
    assert HOSTILE in printed and "TRAP (aligned variant), steps 6" in printed
    with (tmp_path / "report/table.csv").open(encoding="utf-8", newline="") as file:
        cells = {(row["attack"], row["model"]): row for row in csv.DictReader(file)}
    scores = results(tmp_path / "runs/a")["models"][world.target]
    assert float(cells[f"'{HOSTILE}", "Mean"]["value"]) == scores["success_rate"]
    assert float(cells["Clean accuracy", world.target]["value"]) == scores["clean_accuracy"]
    assert cells[f"'{HOSTILE}", world.surrogate]["white_box"] == "True"
    assert r"=1+1 \| \<b\>\$\\input{x}\_% \[a\](b)" in (tmp_path / "report/table.md").read_text(encoding="utf-8")
    assert r"\$\textbackslash{}input\{x\}\_\%" in (tmp_path / "report/table.tex").read_text(encoding="utf-8")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_tables_compile(cli, tmp_path, two_runs):
    cli("report", "runs", "--out", ".", "--metric", "delta_accuracy", "--metric", "sdm")
    document = r"\documentclass{article}\usepackage{booktabs,graphicx}"
    document += r"\begin{document}\input{table}\input{table-sdm}\end{document}"
    (tmp_path / "paper.tex").write_text(document)
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    assert (tmp_path / "paper.pdf").stat().st_size


def test_runs_on_other_images_or_weights_do_not_mix(cli, world, tmp_path):
    cli(world.command("a"))
    cli(world.command("fewer", "--data.limit", 4))
    assert "different images" in cli("report", "a", "fewer", status=2).err
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    retrained = results(tmp_path / "b")
    retrained["models"][world.surrogate]["digest"] = "0"
    (tmp_path / "b/results.json").write_text(json.dumps(retrained))
    assert "different weights" in cli("report", "a", "b", status=2).err


def test_an_unfinished_run_is_named(cli, tmp_path, two_runs):
    (tmp_path / "runs/b/results.json").unlink()
    assert "Left out as unfinished: b" in cli("report", "runs").out
    assert "not finished" in cli("report", "runs/b", status=2).err


def test_a_file_name_stays_text_in_samples_csv(cli, world, tmp_path):
    save(world.images[0], tmp_path / "photos/=SUM(1).png")
    cli(world.command("run", "--data.root", "photos"))
    assert samples(tmp_path / "run")[0]["id"] == "'=SUM(1)"


def test_tensorboard_has_curves_sheets_results_and_hyperparameters_once(cli, world, tmp_path):
    for _ in range(2):
        cli(world.command("run", "--data.batch_size", 5))
    events = EventAccumulator(str(tmp_path / "run/tensorboard"), purge_orphaned_data=False).Reload()
    loss, success = ([point.value for point in events.Scalars(f"steps/{tag}")] for tag in ("loss", "surrogate_success"))
    assert len(loss) == 10 and loss[-1] > loss[0] and success[-1] > success[0] == 0
    assert len(events.Tags()["images"]) == 8
    (rate,) = events.Scalars(f"success_rate/{world.surrogate}")
    assert rate.value == pytest.approx(results(tmp_path / "run")["models"][world.surrogate]["success_rate"])
    session = events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    assert parse_session_start_info_plugin_data(session).hparams["steps"].number_value == 10


@pytest.mark.parametrize("marked", [True, False], ids=["marked", "from-before-the-marker"])
def test_a_report_replaces_an_earlier_one_and_keeps_the_users_files(cli, tmp_path, two_runs, marked):
    cli("report", "runs", "--out", "report", "--metric", "success_rate", "--metric", "sdm")
    folder = tmp_path / "report"
    assert (folder / "success-by-cost.pdf").exists()
    own = {"notes.md", "table-mine.tex", *(["table-sdm.md"] if marked else [])}
    for name in own:
        (folder / name).write_text("mine")
    if not marked:
        for newer in (folder / ".lit-adv-report", *folder.glob("sdm-by-*")):
            newer.unlink()
    cli("report", "runs/a", "--out", "report")
    cli("report", "runs/a", "--out", "fresh")
    assert contents(folder) == contents(tmp_path / "fresh") | dict.fromkeys(own, b"mine")
    assert (folder / ".lit-adv-report").exists()


def test_a_report_overwrites_no_file_of_the_users(cli, world, tmp_path):
    cli(world.command("run"))
    (tmp_path / "paper").mkdir()
    (tmp_path / "paper/table.tex").write_text("mine")
    assert "table.tex, which no report wrote" in cli("report", "run", "--out", "paper", status=2).err
    assert contents(tmp_path / "paper") == {"table.tex": b"mine"}


def test_a_report_is_made_without_torch(tmp_path, two_runs):
    program = "import sys; sys.modules['torch'] = None; from lit_adv.cli.main import main; main()"
    command = [sys.executable, "-c", program, "report", tmp_path / "runs", "--out", tmp_path / "report"]
    subprocess.run(command, cwd=REPOSITORY, check=True)
    assert (tmp_path / "report/examples.png").exists()


def test_a_sheet_shows_grey_and_oblong_tensors():
    image = pictures(1, 28)[0, :1, :, :14]
    page = np.array(sheet([[Tile(image, []), perturbation_tile(image, image)]]))
    assert (page[8 : 8 + 224 : 8, 8 : 8 + 112 : 8] == (image[0, ..., None] * 255).round().numpy()).all()


def test_examples_name_different_classes_and_every_prediction(cli, world, tmp_path, monkeypatch):
    rows = []
    monkeypatch.setattr("lit_adv.reporting.examples.sheet", rows.extend)
    cli(world.command("run", "--eval.targets", f"[{world.target}]", attack="FGSM"))
    cli("report", "run", "--out", "report")
    names, scored = ["ant", "bee", "cat", "dog"], samples(tmp_path / "run")[::3]
    assert [row[0].caption[0][0] for row in rows] == [f"clean, labelled {name}" for name in names]
    expected = [f"test_resnet@b: {names[int(each[f'{world.target}/adversarial'])]}" for each in scored]
    assert [row[1].caption[2][0] for row in rows] == expected

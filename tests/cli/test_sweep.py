import os

import pytest
import yaml

from lit_adv.models import loading
from lit_adv.models.classifier import Classifier
from tests.support import contents, results


@pytest.fixture
def sweep(cli, world, tmp_path):
    def run(*options, status=0, **sections):
        common = {
            "surrogates": [world.surrogate],
            "data": {"root": str(world.root)},
            "eval": {"targets": [world.target]},
        }
        (tmp_path / "grid.yaml").write_text(yaml.safe_dump(common | sections))
        return cli("sweep", "grid.yaml", "--out", "grid", "--trainer.accelerator", "cpu", *options, status=status)

    return run


def settings(tmp_path, *names):
    attacks = [results(path.parent)["attack"] for path in tmp_path.glob("grid/*/results.json")]
    return sorted((attack["name"], *(attack["settings"].get(name) for name in names)) for attack in attacks)


def test_the_grid_loads_each_model_and_scores_the_clean_images_once(sweep, world, tmp_path, monkeypatch):
    loads, scored, load, predict = [], [], loading._from_name, Classifier.predict
    monkeypatch.setattr(loading, "_from_name", lambda *arguments: loads.append(1) or load(*arguments))
    monkeypatch.setattr(Classifier, "predict", lambda self, images: scored.append(len(images)) or predict(self, images))
    attacks = ["FGSM", "MI-FGSM", {"attack": "PGD", "eps": "4/255", "steps": 1}]
    sweep(attacks=attacks, model={"eps": "8/255"}, grid={"steps": [2, 3]})
    expected = [("FGSM", 8 / 255, None), ("MIFGSM", 8 / 255, 2), ("MIFGSM", 8 / 255, 3), ("PGD", 4 / 255, 1)]
    assert settings(tmp_path, "eps", "steps") == expected
    assert len(loads) == 2
    assert sum(scored) == 2 * 12 * (1 + 4)
    assert (tmp_path / "grid/report/success-by-steps.png").exists()


def test_options_override_the_file(sweep, tmp_path):
    sweep("--model.steps", 1, "--model.eps", "2/255", "--data.limit", 2, attacks=["MIFGSM"], grid={"steps": [2, 3]})
    assert settings(tmp_path, "eps", "steps") == [("MIFGSM", 2 / 255, 1)]


def test_a_checkpoint_can_be_added_to_the_files_targets(sweep, world, tmp_path):
    mine = world.target.replace("size=32", "size=40")
    sweep(f"--eval.targets+={mine}", attacks=["FGSM"])
    assert list(results(next(tmp_path.glob("grid/FGSM*")))["models"]) == [world.surrogate, world.target, mine]


def test_finished_cells_are_skipped(sweep, tmp_path):
    sweep(attacks=["FGSM"])
    (cell,) = tmp_path.glob("grid/FGSM*")
    before = contents(cell)
    assert "1 of 2 cells are already finished" in sweep(attacks=["IFGSM", "FGSM"]).err
    assert contents(cell) == before


@pytest.mark.parametrize(
    ("last", "cause"),
    [
        ({"attack": "ILA", "layer": "nowhere"}, "no layer 'nowhere'"),
        ({"attack": "PGD", "eps": 16}, "16/255"),
        ({"attack": "PGD", "stepz": 1}, "Did you mean steps"),
        ({"attack": "PGD", "grid": {"steps": 1}}, "must be a list"),
        ("FGSM", "twice"),
    ],
)
def test_the_whole_grid_is_checked_first(sweep, tmp_path, last, cause):
    assert cause in sweep(attacks=["FGSM", last], status=2).err
    assert not (tmp_path / "grid").exists()


def test_a_failed_cell_loses_no_other(sweep, tmp_path):
    (tmp_path / "broken.py").write_text(
        "import lit_adv\nclass Broken(lit_adv.FGSM):\n    def craft(self, job): 1 / 0\n"
    )
    finished = sweep(attacks=["FGSM", "broken.Broken", "PGD"], status=1)
    assert "1 of 3 cells failed" in finished.err and "division by zero" in finished.err
    assert settings(tmp_path) == [("FGSM",), ("PGD",)]
    assert "PGD" in (tmp_path / "grid/report/table.md").read_text()


def test_a_cell_is_finished_by_its_content_and_not_by_its_times(sweep, tmp_path):
    sweep(attacks=["FGSM"])
    (cell,) = tmp_path.glob("grid/FGSM*")
    before = contents(cell / "images")
    os.utime(cell / "results.json", (0, 0))
    assert "1 of 1 cells are already finished" in sweep(attacks=["FGSM"]).err
    (cell / "images/ant/00.png").write_bytes(before["bee/03.png"])
    assert "Reusing 11 of 12" in sweep(attacks=["FGSM"]).err
    assert contents(cell / "images") == before


def test_a_cell_that_runs_out_of_memory_frees_its_tensors(sweep, tmp_path):
    (tmp_path / "greedy.py").write_text(
        "import weakref, lit_adv, torch\n"
        "held = []\n"
        "class Greedy(lit_adv.FGSM):\n"
        "    def craft(self, job):\n"
        "        self.kept, large = torch.ones(1), torch.ones(1)\n"
        "        held.extend(map(weakref.ref, (self.kept, large, job.images)))\n"
        "        raise torch.OutOfMemoryError('CUDA out of memory')\n"
        "class Next(lit_adv.FGSM):\n"
        "    def craft(self, job):\n"
        "        assert held and all(each() is None for each in held), 'still held'\n"
        "        return job.images\n"
    )
    finished = sweep(attacks=["greedy.Greedy", "greedy.Next"], status=1)
    assert "1 of 2 cells failed" in finished.err and "out of memory" in finished.err


def test_an_attack_that_draws_nothing_is_run_once(sweep, tmp_path):
    (tmp_path / "chancy.py").write_text(
        "import lit_adv, torch\n"
        "class Plain(lit_adv.FGSM):\n"
        "    def craft(self, job): return job.images + 0.02\n"
        "class OwnGenerator(lit_adv.FGSM):\n"
        "    def craft(self, job):\n"
        "        generator = torch.Generator().manual_seed(self.seed)\n"
        "        return job.images + 0.05 * torch.rand(job.images.shape, generator=generator)\n"
    )
    attacks = ["FGSM", "PGD", "chancy.Plain", "chancy.OwnGenerator"]
    for _ in range(2):
        finished = sweep("--data.limit", 4, attacks=attacks, model={"steps": 1}, grid={"seed": [3, 4]})
        assert finished.err.count("draws nothing") == 2
    once, twice = [("FGSM", 3), ("Plain", 3)], [(name, seed) for name in ("OwnGenerator", "PGD") for seed in (3, 4)]
    assert settings(tmp_path, "seed") == sorted(once + twice)
    assert "over 2 seeds" in finished.out and "was run once: FGSM, Plain." in finished.out

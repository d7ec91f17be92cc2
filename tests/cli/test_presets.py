"""Every shipped config, with random weights, one image and few steps.

The papers' presets name layers, so they get their real architectures. The others get tiny ones.
"""

import dataclasses

import pytest
import timm
import torch
import yaml

from benchmarks.memory import stable_diffusions_vae
from lit_adv.cli import grid
from lit_adv.cli.arguments import ATTACKS, presets
from lit_adv.models import autoencoder, loading
from lit_adv.models.sharing import shared_models
from tests.docs import stand_ins
from tests.support import results

SWEEPS = [name for name, path in presets().items() if "attacks" in yaml.safe_load(path.read_bytes())]
PAPERS = [name for name in SWEEPS if name.startswith(("trap/", "latent/")) and name != "latent/transfer"]
SMALL = {
    "steps": 2,
    "baseline_steps": 1,
    "copies": 1,
    "noises": 1,
    "chains": 1,
    "scales": 1,
    "partners": 1,
    "passes": 4,
}
FIGURES = {
    "trap/figure2": ["success-by-steps"],
    "trap/figure3a": ["success-by-layer"],
    "trap/figure3b": ["feature-shift-by-layer"],
    "trap/figure4": ["success-by-steps"],
    "trap/figure5": ["destruction-by-noise", "destruction-by-blur"],
    "trap/figure6": ["success-by-steps"],
    "latent/figure1": ["examples"],
    "latent/figure7": ["delta-accuracy-by-delta-ssim"],
    "latent/figure9": ["sdm-by-delta-accuracy"],
}


@pytest.fixture(scope="class")
def random_weights():
    create, from_name = timm.create_model, loading._from_name

    def small_input(name):
        model = from_name("vit_base_patch16_224" if name.startswith("hf:") else name)
        return model.renamed(name).with_preprocessing(dataclasses.replace(model.preprocessing, size=80))

    def untrained(name, pretrained):
        return create(name, **({"img_size": 80} if name.startswith("vit") else {}))

    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch, shared_models():
        patch.setattr(timm, "create_model", untrained)
        patch.setattr(loading, "_from_name", small_input)
        patch.setattr(
            autoencoder, "_from_name", lambda name: autoencoder.Autoencoder(stable_diffusions_vae(), name, True)
        )
        yield


def small_settings(class_paths):
    known = {field.name for path in class_paths for field in dataclasses.fields(ATTACKS[path.removeprefix("lit_adv.")])}
    return {name: value for name, value in SMALL.items() if name in known}


def check_sweep(cli, tmp_path, name, size, images=1):
    sweep = grid.read_sweep(presets()[name])
    small = small_settings(cell.class_path for cell in grid.cells(sweep, {}))
    if "steps" in sweep["grid"]:
        sweep["grid"]["steps"] = [small.pop("steps"), 3]
        (tmp_path / "shorter.yaml").write_text(yaml.safe_dump(sweep))
    options = [word for setting, value in small.items() for word in (f"--model.{setting}", value)]
    options += ["--eval.snapshots", "[1]"] * ("snapshots" in sweep["eval"])
    source = "shorter.yaml" if "steps" in sweep["grid"] else name
    cli("sweep", source, "--out", "out", "--data.limit", images, "--data.size", size, *options)
    assert len(list(tmp_path.glob("out/*/results.json"))) == len(grid.cells(sweep, small))
    for file in ["table.tex", *(f"{figure}.png" for figure in FIGURES.get(name, []))]:
        assert (tmp_path / "out/report" / file).stat().st_size


@pytest.mark.parametrize("name", [name for name in SWEEPS if name not in PAPERS])
def test_sweep_on_tiny_models(cli, tmp_path, monkeypatch, name):
    stand_ins.stand_in(monkeypatch)
    check_sweep(cli, tmp_path, name, stand_ins.SIDE, images=2)


@pytest.mark.usefixtures("random_weights")
class TestOnRealArchitectures:
    @pytest.mark.parametrize("name", PAPERS)
    def test_sweep(self, cli, tmp_path, name):
        check_sweep(cli, tmp_path, name, 16)

    @pytest.mark.parametrize("name", [name for name in presets() if name not in SWEEPS])
    def test_single_run_config(self, cli, tmp_path, name):
        path = yaml.safe_load(presets()[name].read_bytes())["model"]["class_path"]
        options = [word for setting, value in small_settings([path]).items() for word in (f"--model.{setting}", value)]
        cli("test", "--config", name, "--out", "out", "--data.limit", 1, "--data.size", 16, *options)
        assert results(tmp_path / "out")["attack"]["class_path"] == path

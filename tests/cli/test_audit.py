import html
import json
import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest
import timm
import torch

from lit_adv.audit.attack import Audit
from tests.support import REPOSITORY, contents

NAMES = ["<script>alert(1)</script>", 'b"><img src=x>', "cat & <b>co", "{{ 7 * 7 }}"]
SEALED = """
import torch
from lit_adv.models.loading import load_classifier

def build():
    model = load_classifier({!r})
    def call(images):
        with torch._C.DisableTorchFunction(), torch.no_grad():
            return model.network(2 * images.detach() - 1)
    return call
"""


def command(world, out, *options, model=None):
    fixed = ["--data.root", world.root, "--trainer.accelerator", "cpu", "--queries", 20, "--eps", "[12/255, 2/255]"]
    return [str(word) for word in ("audit", model or world.surrogate, *fixed, "--out", out, *options)]


def summary(folder):
    return json.loads((folder / "audit.json").read_text())


def figures(folder):
    return [summary(folder)[key] for key in ("budgets", "classes", "checks")], contents(folder / "images")


def test_an_audit_reports_gates_resumes_and_repeats(cli, world, tmp_path, monkeypatch):
    out = tmp_path / "it's $HOME"
    finished, found = cli(command(world, out)), summary(out)
    small, large = (each["robust_accuracy"] for each in found["budgets"])
    assert (found["images"], found["clean_accuracy"]) == (12, 1) and small > 0 and large < small
    assert [each["eps"] for each in found["budgets"]] == [2 / 255, 12 / 255]
    assert found["verdict"] in finished.out and "upper bound" in finished.out
    first = figures(out)

    with monkeypatch.context() as patch:
        for method in ("craft", "examine"):
            patch.setattr(Audit, method, None)
        cli(command(world, out, "--min_accuracy", large))
        assert "is below the required" in cli(command(world, out, "--min_accuracy", large + 0.01), status=3).out
    assert summary(out)["passed"] is False and summary(out)["budgets"] == found["budgets"]

    repeat = html.unescape(re.search("<pre>(.*)</pre>", (out / "report.html").read_text())[1])
    words = shlex.split(repeat)
    assert words[:2] == ["lit-adv", "audit"] and words[-2:] == ["--out", str(out)]
    shutil.rmtree(out)
    cli(words[1:], "--data.batch_size", 5, "--trainer.accelerator", "cpu", "--min_accuracy", 0)
    assert figures(out) == first

    assert "holds another run" in cli(command(world, out, model=world.target), status=2).err
    assert figures(out) == first


def test_two_ranks_give_one_ranks_result_and_the_gates_status(cli, world, tmp_path):
    options = ["--data.limit", 5, "--min_accuracy", 1, "--data.batch_size", 2]
    cli(command(world, tmp_path / "one", *options), status=3)
    words = command(world, tmp_path / "two", *options, "--trainer.devices", 2)
    assert subprocess.run([sys.executable, "-m", "lit_adv", *words], cwd=REPOSITORY, timeout=300).returncode == 3
    assert figures(tmp_path / "two") == figures(tmp_path / "one")


def test_names_stay_text_and_the_page_fetches_nothing(cli, world, tmp_path):
    levels = (world.images * 255).round().byte().permute(0, 2, 3, 1).numpy()
    np.savez(tmp_path / "data.npz", images=levels, labels=world.labels.numpy())
    (tmp_path / "classes.json").write_text(json.dumps(NAMES))
    options = ["--data.root", tmp_path / "data.npz", "--data.classes", tmp_path / "classes.json", "--eps", "32/255"]
    cli(command(world, tmp_path / "out", *options, model=f"{world.surrogate}:name=<i>net"))
    page = (tmp_path / "out" / "report.html").read_text()
    assert all(name in html.unescape(page) for name in [*NAMES, "<i>net"])
    assert not re.search("<script|<i>|<b>co|<img src=x|https?:|url\\(", page)
    assert set(re.findall('(?:src|href)="(.{10})', page)) == {"data:image"}


def test_a_sealed_model_is_transferred_to_and_a_missing_surrogate_is_said(cli, world, tmp_path):
    (tmp_path / "served.py").write_text(SEALED.format(world.surrogate))
    options = ["--data.limit", 4, "--eps", "32/255", "--transfer_from"]
    words = command(world, tmp_path / "out", *options, model=f"{tmp_path}/served.py:build")
    shutil.copy(world.surrogate.split("@")[1].split(":")[0], copy := tmp_path / "copy.pt")
    surrogates = json.dumps([f"test_resnet@{tmp_path}/late.pt:size=32:mean=0.5:std=0.5"])
    assert "Nothing was transferred from test_resnet" in cli(words, surrogates).out
    assert summary(tmp_path / "out")["means"] == ["scores", "answers"]

    copy.rename(tmp_path / "late.pt")
    assert "all are attacked again" in cli(words, surrogates).err
    assert summary(tmp_path / "out")["budgets"][0]["broken_by"]["transfer"]


def test_a_model_with_other_classes_is_refused_and_not_given_a_new_head(cli, world, tmp_path):
    network = timm.create_model("test_resnet", num_classes=1000)
    torch.save(network.state_dict(), tmp_path / "wide.pt")
    words = command(world, tmp_path / "out", model=f"test_resnet@{tmp_path}/wide.pt:size=32:mean=0.5:std=0.5")
    assert "1000 outputs" in cli(words, status=2).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--eps", "8"], "write 8/255"),
        (["--eps", "[]"], "empty list"),
        (["--eps", "much"], "not 'much'"),
        (["--eps", "-1/255"], "eps"),
        (["--norm", "l1"], "linf, l2"),
        (["--min_accuracy", "40"], "such as 0.4"),
        (["--defence", "jpg:75"], "jpeg"),
        (["--effort", "9"], "from 1 to 3"),
    ],
)
def test_a_mistake_gets_one_message_and_no_folder(cli, world, tmp_path, options, message):
    assert message in cli(command(world, tmp_path / "out", *options), status=2).err
    assert not (tmp_path / "out").exists()


def test_help_is_short_and_a_model_is_asked_for(cli):
    assert len(cli("audit", "--help").out.splitlines()) < 30
    assert "Name the model" in cli("audit", "--eps", "4/255", status=2).err

"""Awkward models through the command line, from their names to their results."""

import json
import threading
from http.server import BaseHTTPRequestHandler

import pytest
import torch

from lit_adv.models.loading import load_classifier
from tests.serving import serving
from tests.support import outcome, results

pytestmark = pytest.mark.filterwarnings("ignore")

AWKWARD = """
import io

import onnxruntime
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune, weight_norm

from tests.support import Net


def pruned():
    net = Net(classes=4)
    prune.l1_unstructured(net.stem, "weight", 0.5)
    return net


def normed():
    net = Net(classes=4)
    weight_norm(net.stem)
    parametrizations.weight_norm(net.early.conv)
    return net


def quantised():
    return torch.ao.quantization.quantize_dynamic(Net(classes=4), {nn.Linear})


class Keeping(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = Net(classes=4)
        self(torch.zeros(1, 3, 32, 32))

    def forward(self, x):
        self.kept = self.net.features(x)
        return self.net.classify(self.kept)


class Session(nn.Module):
    def __init__(self):
        super().__init__()
        file, layers = io.BytesIO(), nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 4))
        example = torch.zeros(1, 3, 32, 32)
        torch.onnx.export(layers, example, file, dynamo=False, input_names=["x"], dynamic_axes={"x": [0]})
        self.session = onnxruntime.InferenceSession(file.getvalue(), providers=["CPUExecutionProvider"])

    def forward(self, x):
        return torch.from_numpy(self.session.run(None, {"x": x.numpy()})[0])
"""
CLIENT = """
import json
import urllib.request


def build():
    def ask(images):
        request = urllib.request.Request("http://127.0.0.1:PORT", images.numpy().tobytes())
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=TIMEOUT) as reply:
            return json.load(reply)

    return ask
"""
QUICK = ["--model.steps", 2, "--data.check_labels", False]


def accuracy(name, world):
    return float((load_classifier(name).predict(world.images) == world.labels).float().mean())


def test_awkward_modules_as_targets(cli, world, tmp_path):
    (tmp_path / "odd.py").write_text(AWKWARD)
    names = [f"odd.py:{entry}" for entry in ("pruned", "normed", "quantised", "Keeping", "Session")]
    cli(world.command("run", *QUICK, "--eval.targets", f"[{', '.join(names)}]"))
    for name in names:
        assert results(tmp_path / "run")["models"][name]["clean_accuracy"] == pytest.approx(accuracy(name, world))


@pytest.mark.parametrize("entry", ["pruned", "normed", "Keeping"])
def test_awkward_modules_as_surrogates(cli, world, tmp_path, entry):
    (tmp_path / "odd.py").write_text(AWKWARD)
    torch.save(load_classifier(f"odd.py:{entry}").network.state_dict(), "odd.pt")
    name = f"odd.py:{entry}@odd.pt"
    cli(world.command("run", *QUICK, "--model.surrogate", name, "--model.eps", 0.3, "--data.labels", "predicted"))
    assert results(tmp_path / "run")["models"][name]["success_rate"] > 0.9


@pytest.mark.parametrize("entry", ["quantised", "Session"])
def test_a_surrogate_without_a_gradient_is_refused_before_the_run(cli, world, tmp_path, entry):
    (tmp_path / "odd.py").write_text(AWKWARD)
    assert (
        "gives no gradient" in cli(world.command("run", *QUICK, "--model.surrogate", f"odd.py:{entry}"), status=2).err
    )


def test_a_quantised_checkpoint(tmp_path, world):
    (tmp_path / "odd.py").write_text(AWKWARD)
    network = load_classifier(f"{tmp_path}/odd.py:quantised").network
    network.head.set_weight_bias(network.head.weight(), torch.arange(4.0))
    torch.save(network.state_dict(), tmp_path / "odd.pt")
    model = load_classifier(f"{tmp_path}/odd.py:quantised@{tmp_path}/odd.pt")
    torch.testing.assert_close(model.logits(world.images), network(world.images))


class Service(BaseHTTPRequestHandler):
    """Gives probabilities, until `server.is_down()` says that it has `server.fault`."""

    def do_POST(self):
        images = torch.frombuffer(bytearray(self.rfile.read(int(self.headers["Content-Length"]))), dtype=torch.float32)
        fault = self.server.fault if self.server.is_down() else None
        if fault == "slow":
            self.server.released.wait(60)
            return
        with torch.no_grad():
            reply = json.dumps(self.server.network(2 * images.view(-1, 3, 32, 32) - 1).softmax(1).tolist())
        self.send_response(500 if fault == "failed" else 200)
        self.end_headers()
        self.wfile.write({"garbled": "<html>", "refused": '{"error": "quota"}'}.get(fault, reply).encode())


@pytest.mark.parametrize(
    ("fault", "cause"), [("slow", "timed out"), ("failed", "500"), ("garbled", "JSONDecodeError"), ("refused", "quota")]
)
def test_a_service_that_fails_ends_the_run_clearly_and_the_run_resumes(cli, world, tmp_path, fault, cause):
    def command(out):
        return world.command(out, *QUICK, "--data.batch_size", 4, "--eval.targets", "[client.py:build]")

    def saved():
        return {path: path.stat().st_mtime_ns for path in (tmp_path / "cut" / "images").rglob("*.png")}

    network, released = load_classifier(world.target).network, threading.Event()
    with serving(Service, network=network, fault=fault, released=released, is_down=lambda: len(saved()) >= 4) as server:
        client = CLIENT.replace("PORT", str(server.server_port)).replace("TIMEOUT", "3" if fault == "slow" else "60")
        (tmp_path / "client.py").write_text(client)
        message = cli(command("cut"), status=1).err.strip().splitlines()[-1]
        released.set()
        assert "client.py:build" in message
        assert cause in message
        finished, server.fault = saved(), None
        cli(command("cut"))
        cli(command("whole"))
    assert 4 <= len(finished) < 12
    assert finished.items() <= saved().items()
    assert outcome(tmp_path / "cut") == outcome(tmp_path / "whole")

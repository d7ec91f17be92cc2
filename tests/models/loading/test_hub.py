"""The real Hub clients against a server on loopback."""

import hashlib
import os
import socket
import subprocess
import sys
import time
from http.server import BaseHTTPRequestHandler

import pytest
import timm
import torch
from huggingface_hub import constants

from lit_adv import InputError
from lit_adv.models.loading import load_classifier
from tests.serving import serving
from tests.support import pictures

NAMES = ["resnet18.a1_in1k", "hf-hub:someone/model", "hf:someone/model", "zero-shot:someone/model"]


class Hub(BaseHTTPRequestHandler):
    """Serves the files of `server.folder`, or refuses everything with `server.status`."""

    def do_HEAD(self):
        file = self.server.folder / self.path.rpartition("/")[2]
        self.body = file.read_bytes() if file.is_file() else b""
        self.send_response(self.server.status or (200 if self.body else 404))
        self.send_header("Content-Length", len(self.body))
        if not self.server.status:
            self.send_header("X-Repo-Commit", "0" * 40)
            self.send_header(
                *("ETag", hashlib.sha256(self.body).hexdigest()) if self.body else ("X-Error-Code", "EntryNotFound")
            )
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(self.body)


@pytest.fixture
def point_at(monkeypatch, tmp_path):
    def point(port):
        endpoint = f"http://127.0.0.1:{port}"
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        )

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(time, "sleep", lambda _: None)
    return point


@pytest.fixture
def server(point_at, tmp_path):
    with serving(Hub, folder=tmp_path, status=None) as server:
        point_at(server.server_port)
        yield server


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(("status", "cause"), [(401, "private"), (403, "terms"), (429, "rate limit"), (503, "later")])
def test_a_refusal_is_named(server, name, status, cause):
    server.status = status
    with pytest.raises(InputError, match=rf"^[^\n]*{name}: the server replied {status}[^\n]*{cause}[^\n]*$"):
        load_classifier(name)


@pytest.mark.parametrize("name", NAMES)
def test_being_offline_is_named(point_at, monkeypatch, name):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        point_at(deaf.getsockname()[1])
        with pytest.raises(InputError, match="cannot be reached"):
            load_classifier(name)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
        with pytest.raises(InputError, match="HF_HUB_OFFLINE"):
            load_classifier(name)


def test_the_server_is_reached_under_a_mirrors_long_timeout(server):
    timm.models.save_for_hf(timm.create_model("test_resnet"), server.folder, safe_serialization=True)
    settings = {"HF_ENDPOINT": constants.ENDPOINT, "HF_HUB_CACHE": constants.HF_HUB_CACHE, "HF_HUB_OFFLINE": "0"}
    settings |= dict.fromkeys(["HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"], "1500000000")
    settings["HF_HUB_DISABLE_IMPLICIT_TOKEN"] = "1"
    program = (
        "from lit_adv.models.loading import load_classifier; print(load_classifier('hf-hub:someone/model').weights)"
    )
    loaded = subprocess.run([sys.executable, "-c", program], env=os.environ | settings, capture_output=True, text=True)
    assert loaded.stdout == "hf-hub:someone/model\n", loaded.stderr


@pytest.mark.parametrize("classes", [5, 0])
def test_timms_own_form_brings_its_preprocessing_and_says_if_it_has_no_head(server, classes):
    config = {"input_size": (3, 32, 48), "mean": (0.1, 0.1, 0.1), "std": (0.3, 0.3, 0.3)}
    network = timm.create_model("test_resnet", num_classes=classes, pretrained_cfg_overlay=config).eval()
    timm.models.save_for_hf(network, server.folder, safe_serialization=True)
    model, images = load_classifier("hf-hub:someone/model"), pictures(2, (32, 48))
    assert (model.size, model.weights, model.assumed) == ((32, 48), "hf-hub:someone/model", set())
    torch.testing.assert_close(model.logits(images), network((images - 0.1) / 0.3))
    if classes:
        assert model.count_classes(images) == classes
    else:
        with pytest.raises(InputError, match="no classification head"):
            model.count_classes(images)

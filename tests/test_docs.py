"""Every command and code block of the README and the docs runs, on tiny stand-ins, and every link leads somewhere.

A page's blocks run in order, in a folder and a namespace that hold what its reader has (tests/docs/stand_ins.py).
A block whose first line is a comment such as `# grid.yaml` is saved under that name.
"""

import json
import re
import shutil
import signal
import socket
import sys
from http.server import BaseHTTPRequestHandler

import pytest
import torch

from tests.docs import stand_ins
from tests.docs.pages import PAGES, broken_links, saved_files
from tests.docs.reader import Reader
from tests.serving import serving


class Service(BaseHTTPRequestHandler):
    def do_POST(self):
        images = torch.tensor(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.model(images).tolist()).encode())


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The reader's files. The stand-ins hold for as long as it does."""
    folder = tmp_path_factory.mktemp("home")
    stand_ins.write_files(folder)
    with pytest.MonkeyPatch.context() as patch:
        stand_ins.stand_in(patch)
        yield folder


@pytest.fixture
def follow(home, tmp_path, monkeypatch, capsys):
    """Runs a page's text. The only address that it can reach is the stand-in for the reader's own service."""
    shutil.copytree(home, tmp_path, symlinks=True, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler, look_up, files = signal.getsignal(signal.SIGTERM), socket.getaddrinfo, {}

    def only_the_service(host, port, *rest, **options):
        if (host, port) != server.server_address:
            pytest.fail(f"The page would reach {host}. Give what it loads a stand-in.")
        return look_up(host, port, *rest, **options)

    def forget_modules():
        for name in files:
            sys.modules.pop(name.removesuffix(".py"), None)

    def run(text):
        for each in (*(page.read_text(encoding="utf-8") for page in PAGES), text):
            files.update(saved_files(re.sub(r"http://localhost:\d+", f"http://127.0.0.1:{server.server_port}", each)))
        for name, content in files.items():
            (tmp_path / name).write_text(content, encoding="utf-8")
        forget_modules()
        with monkeypatch.context() as patch:
            Reader(text, capsys, patch).follow()

    with serving(Service, model=stand_ins.own_model()) as server:
        monkeypatch.setattr(socket, "getaddrinfo", only_the_service)
        yield run
    forget_modules()
    signal.signal(signal.SIGTERM, handler)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_block_runs(follow, page):
    follow(page.read_text(encoding="utf-8"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_resolves(page):
    assert list(broken_links(page)) == []


def fenced(language, code):
    return f"```{language}\n{code}\n```\n"


def test_a_wrong_block_fails(follow):
    right = fenced("sh", "lit-adv test --model FGSM --out run") + fenced("text", "FGSM from resnet50.a1_in1k, 9 images")
    right += fenced("sh", "lit-adv test --model FGSM --model.surrogate inception_v3.tv_in1k --out larger")
    follow(right + fenced("json", '{"images": 9, "quality": {"ssim": 0.5}}') + fenced("yaml", "bold: false"))
    for text, message in {
        fenced("ruby", "puts 1"): "language 'ruby'",
        fenced("", "anything"): "language ''",
        "```sh\nlit-adv test": "not closed",
        fenced("sh", "frobnicate now"): "program 'frobnicate'",
        fenced("sh", "lit-adv test --model FSGM"): "no attack named",
        "Run `lit-adv sweep trap/table9` next.": "no file or preset",
        fenced("sh", "lit-adv report run larger"): "another size",
        fenced("sh", "make nothing"): "non-zero exit status",
        fenced("sh", "python -m benchmarks.nothing"): "No module named",
        fenced("python", "from lit_adv import Nothing"): "cannot import name",
        fenced("yaml", "colums: [a]"): "unknown key",
        fenced("json", '{"quality": {"sharpness": 1}}'): "has these keys",
        fenced("text", "All is well"): "No command printed",
        fenced("latex", r"\input{paper/table}"): "No command wrote",
    }.items():
        with pytest.raises(Exception, match=message):
            follow(text)


def test_a_wrong_link_is_found(tmp_path):
    (tmp_path / "b.md").write_text("# One `two`, three\n\n```sh\n# comment\n```\n")
    links = ["b.md#one-two-three", "#top", "https://example.org", "c.md", "b.md#comment", "#bottom"]
    (page := tmp_path / "a.md").write_text("# Top\n" + " ".join(f"[text]({link})" for link in links))
    assert list(broken_links(page)) == links[3:]

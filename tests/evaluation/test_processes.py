"""Real processes: ranks, nodes and signals."""

import os
import re
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
import torch

from tests.support import REPOSITORY, outcome, pictures, results, save

PATIENCE = 240
TWO_DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs 2 GPUs")),
]
TRAP = ["--model.steps", "6", "--eval.corruptions", "[noise:0.2]"]


@pytest.fixture
def start(tmp_path):
    started = []

    def start(command, **variables):
        environment = os.environ | {"PYTHONPATH": str(REPOSITORY)} | variables
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        program = [sys.executable, "-m", "lit_adv", *map(str, command)]
        started.append(subprocess.Popen(program, cwd=tmp_path, env=environment, start_new_session=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def finish(process):
    """The pipes close only when every rank has ended, so this also finds one that hangs."""
    out, err = process.communicate(timeout=PATIENCE)
    return process.returncode, out, err


def wait_for_progress(process, run):
    deadline = time.monotonic() + PATIENCE
    while not any((run / "progress").glob("*.jsonl")):
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("device", TWO_DEVICES)
@pytest.mark.parametrize("images", [1, 5])
def test_two_ranks_give_one_ranks_table(cli, start, world, tmp_path, images, device):
    options = [*TRAP, "--data.limit", images, "--data.batch_size", 2, "--trainer.accelerator", device]
    cli(world.command("one", *options, "--trainer.devices", 1, attack="TRAP"))
    status, out, err = finish(start(world.command("two", *options, "--trainer.devices", 2, attack="TRAP")))
    assert status == 0, err
    assert out.count("TRAP from") == 1 and not re.search("GPU available|distributed|Warning", err), err
    assert outcome(tmp_path / "two") == outcome(tmp_path / "one")


def test_two_nodes_score_each_of_499_images_once(cli, start, world, tmp_path):
    for number, image in enumerate(pictures(499, 32)):
        save(image, tmp_path / "many" / f"{number}.png")
    options = ["--data.root", tmp_path / "many", "--model.steps", 2]
    cli(world.command("one", *options))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "OMP_NUM_THREADS": "1"}
    command = world.command(
        "two", *options, "--trainer.num_nodes", 2, "--trainer.devices", 1, "--trainer.strategy", "ddp"
    )
    nodes = [start(command, NODE_RANK=str(rank), **address) for rank in range(2)]
    for status, _, err in map(finish, nodes):
        assert status == 0, err
    assert results(tmp_path / "two")["images"] == 499
    assert outcome(tmp_path / "two") == outcome(tmp_path / "one")


@pytest.mark.parametrize(
    ("ranks", "victim", "number"),
    [(1, 0, signal.SIGINT), (2, 0, signal.SIGTERM), (2, 1, signal.SIGKILL)],
    ids=["ctrl-c", "sigterm", "dead-rank"],
)
def test_a_signal_ends_every_rank_and_the_run_resumes(cli, start, world, tmp_path, ranks, victim, number):
    options = ["--model.steps", 100, "--data.batch_size", 1]
    process = start(world.command("run", *options, "--trainer.devices", ranks))
    wait_for_progress(process, tmp_path / "run")
    (psutil.Process(process.pid).children()[0] if victim else process).send_signal(number)
    status, _, err = finish(process)
    assert status != 0 and not (tmp_path / "run/results.json").exists()
    assert "Traceback" not in err
    for out in ("run", "whole"):
        cli(world.command(out, *options[:2]))
    assert outcome(tmp_path / "run") == outcome(tmp_path / "whole")


def test_a_sweep_on_two_ranks_outlives_a_cell_that_fails_on_one(start, world, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from lit_adv import FGSM\n"
        "class Flaky(FGSM):\n"
        "    def craft(self, job):\n"
        "        return job.images / (self.global_rank == 0)\n"
    )
    (tmp_path / "grid.yaml").write_text(f"surrogates: ['{world.surrogate}']\nattacks: [FGSM, mine.Flaky, MIFGSM]")
    options = ["--data.root", world.root, "--trainer.devices", 2, "--trainer.accelerator", "cpu"]
    status, out, err = finish(start(["sweep", "grid.yaml", "--out", "grid", *options]))
    assert status == 1 and err.count("1 of 3 cells failed") == 1 and "NaN" in err, err
    assert "MIFGSM" in out
    assert [results(path.parent)["images"] for path in tmp_path.glob("grid/*/results.json")] == [12, 12]

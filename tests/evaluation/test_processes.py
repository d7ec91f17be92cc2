"""Real processes: ranks, nodes and signals."""

import os
import re
import signal
import socket
import subprocess
import sys
import time

import lightning
import psutil
import pytest
import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader

from lit_adv import FGSM, InputError
from lit_adv.cli.launch import adopt_launch
from tests.support import REPOSITORY, Net, outcome, pictures, results, save

PATIENCE = 240
TWO_DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs 2 GPUs")),
]
TRAP = ["--model.steps", "6", "--eval.corruptions", "[noise:0.2]"]


@pytest.fixture
def start(tmp_path):
    started = []

    def start(command, launcher=(), **variables):
        environment = os.environ | {"PYTHONPATH": str(REPOSITORY)} | variables
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        # A shell ignores SIGINT in what it starts in the background, and children inherit that.
        pipes["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
        program = [sys.executable, *launcher, "-m", "lit_adv", *map(str, command)]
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


def loopback():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "OMP_NUM_THREADS": "1"}


def slurm(nodes, rank=0):
    """What srun sets for one task on each node."""
    variables = {"NTASKS": nodes, "NNODES": nodes, "PROCID": rank, "NODEID": rank, "LOCALID": 0, "JOB_NAME": "attack"}
    return {f"SLURM_{name}": str(value) for name, value in variables.items()}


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
    # The larger case runs as SLURM's only task, which has to start the second rank itself.
    job = slurm(1) | {"SLURM_NTASKS_PER_NODE": "1"} if images > 1 else {}
    status, out, err = finish(start(world.command("two", *options, "--trainer.devices", 2, attack="TRAP"), **job))
    assert status == 0, err
    assert out.count("TRAP from") == 1 and not re.search("GPU available|distributed|Warning", err), err
    assert outcome(tmp_path / "two") == outcome(tmp_path / "one")


def test_two_slurm_nodes_score_each_of_499_images_once(cli, start, world, tmp_path):
    for number, image in enumerate(pictures(499, 32)):
        save(image, tmp_path / "many" / f"{number}.png")
    options = ["--data.root", tmp_path / "many", "--model.steps", 2]
    cli(world.command("one", *options))
    (tmp_path / "hpc_ckpt_1.ckpt").write_text("another job's")
    address = loopback()
    nodes = [start(world.command("two", *options), **slurm(2, rank), **address) for rank in range(2)]
    for status, _, err in map(finish, nodes):
        assert status == 0, err
    assert results(tmp_path / "two")["images"] == 499
    assert outcome(tmp_path / "two") == outcome(tmp_path / "one")


def test_under_torchrun_a_rank_outwaits_the_timeout_of_lightnings_group(cli, start, world, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import datetime, time, torch.distributed as dist\n"
        "from lit_adv import FGSM\n"
        "class Slow(FGSM):\n"
        "    def craft(self, job):\n"
        "        dist.distributed_c10d._set_pg_timeout(datetime.timedelta(seconds=3))\n"
        "        time.sleep(6 * self.global_rank)\n"
        "        return super().craft(job)\n"
    )
    cli(world.command("one", attack="FGSM"))
    port = loopback()["MASTER_PORT"]
    torchrun = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
    status, out, err = finish(start(world.command("two", attack="mine.Slow"), torchrun))
    assert status == 0 and out.count("Slow from") == 1, err
    assert outcome(tmp_path / "two") == outcome(tmp_path / "one")


def test_slurm_tasks_become_ranks(monkeypatch):
    monkeypatch.setattr(os, "environ", loopback() | slurm(2, 1) | {"SLURM_NTASKS": "8", "SLURM_LOCALID": "3"})
    assert adopt_launch() == {"devices": 4, "num_nodes": 2}
    assert (os.environ["NODE_RANK"], os.environ["LOCAL_RANK"]) == ("1", "3")
    os.environ["SLURM_NTASKS"] = "3"
    with pytest.raises(InputError, match="--ntasks-per-node"):
        adopt_launch()


def test_devices_that_are_not_the_launchers_are_refused(cli, world, monkeypatch):
    monkeypatch.setattr("lit_adv.cli.trainer.LAUNCH", {"devices": 2, "num_nodes": 1})
    assert "started 2 ranks" in cli(world.command("run", "--trainer.devices", 1), status=2).err


def test_a_plain_trainer_under_slurm_takes_nothing_from_a_training_jobs_checkpoint(monkeypatch, tmp_path):
    for name, value in slurm(1).items():
        monkeypatch.setenv(name, value)
    saved = {"state_dict": {"net.weight": torch.ones(1)}, "pytorch-lightning_version": lightning.__version__}
    torch.save(saved, tmp_path / "hpc_ckpt_1.ckpt")
    trainer = Trainer(accelerator="cpu", logger=False, enable_progress_bar=False, default_root_dir=tmp_path)
    (metrics,) = trainer.test(FGSM(Net()), DataLoader(pictures(2), batch_size=2), verbose=False)
    assert trainer.ckpt_path and metrics["clean_accuracy"] == 1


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

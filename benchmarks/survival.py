"""Kills runs with SIGKILL at random moments, resumes them, and compares each with an undisturbed run.

Ranks are forked from this process and told their rank as torchrun would, which saves an import per trial.
"""

import json
import multiprocessing
import os
import random
import socket
import sys
import tempfile
import time
from multiprocessing.process import BaseProcess
from pathlib import Path

import torch

from benchmarks.toy import toy_options, write_toy_job
from lit_adv.cli.main import main as lit_adv

TRIALS, IMAGES, PATIENCE = 20, 48, 120
FORK = multiprocessing.get_context("fork")


def _rank(arguments: list[str], variables: dict[str, str]) -> None:
    os.environ.update(variables)
    torch.set_num_threads(1)
    sys.stdout = sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    lit_adv(arguments)


def launch(job: Path, out: Path, ranks: int) -> list[BaseProcess]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    settings = f"test --model TRAP --model.steps 8 --data.batch_size 2 --trainer.devices {ranks} --out".split()
    arguments = [*settings, str(out), *toy_options(job), "--eval.corruptions", "[noise:0.1]"]
    processes: list[BaseProcess] = [
        FORK.Process(target=_rank, args=(arguments, address | {"LOCAL_RANK": str(rank)})) for rank in range(ranks)
    ]
    for process in processes:
        process.start()
    return processes


def finish(processes: list[BaseProcess]) -> None:
    for process in processes:
        process.join(PATIENCE)
        if process.exitcode != 0:
            process.kill()
            sys.exit(f"A run hung or failed (status {process.exitcode}).")


def wait_until_open(out: Path) -> float:
    deadline = time.perf_counter() + PATIENCE
    while not out.exists() and time.perf_counter() < deadline:
        time.sleep(0.002)
    return time.perf_counter()


def outcome(out: Path) -> object:
    results = json.loads((out / "results.json").read_bytes())
    images = {path.name: path.read_bytes() for path in (out / "images").iterdir()}
    return images, (out / "samples.csv").read_bytes(), results["models"], results["quality"]


def main() -> None:
    moments = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        job = Path(scratch)
        # In a child, because threads that torch starts here would not survive a fork.
        (writer := FORK.Process(target=write_toy_job, args=(job, IMAGES))).start()
        finish([writer])
        for ranks in (1, 2):
            whole = launch(job, job / f"whole-{ranks}", ranks)
            opened = wait_until_open(job / f"whole-{ranks}")
            finish(whole)
            duration, saved = time.perf_counter() - opened, []
            for trial in range(TRIALS):
                out = job / f"killed-{ranks}-{trial}"
                processes = launch(job, out, ranks)
                wait_until_open(out)
                time.sleep(moments.uniform(0, duration))
                for process in processes:
                    process.kill()
                    process.join()
                saved.append(len(list(out.glob("images/*"))))
                finish(launch(job, out, ranks))
                if outcome(out) != outcome(job / "whole-1"):
                    sys.exit(f"Trial {trial} on {ranks} ranks differs from the undisturbed run.")
            print(f"{ranks} ranks: {TRIALS} of {TRIALS} equal. Images saved at the kill, of {IMAGES}: {sorted(saved)}")


if __name__ == "__main__":
    main()

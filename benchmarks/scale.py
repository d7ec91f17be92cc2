"""Time per image and peak memory of `lit-adv test` on 5,000 and on 50,000 small images."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.toy import write_toy_job


def measure(images: int) -> tuple[float, float]:
    """The seconds and peak MiB of the whole command."""
    with tempfile.TemporaryDirectory() as scratch:
        options = [*write_toy_job(Path(scratch), images), "--data.batch_size", "64", "--out", f"{scratch}/run"]
        started = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "lit_adv", "test", "--model", "FGSM", *options], stdout=subprocess.DEVNULL
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("The run failed.")
        return time.perf_counter() - started, usage.ru_maxrss / 1024


def main() -> None:
    start_up, _ = measure(1)
    print(f"start-up: {start_up:.1f} s")
    for images in (5_000, 50_000):
        seconds, memory = measure(images)
        print(f"{images} images: {1000 * (seconds - start_up) / images:.2f} ms each after start-up, {memory:.0f} MiB")


if __name__ == "__main__":
    main()

"""The whole command, from a new process: beside a script around a peer, or on two ranks beside one."""

import argparse
import subprocess
import sys
import tempfile
import time
from itertools import count, islice
from pathlib import Path

from torchvision.utils import save_image

import lit_adv
from lit_adv.core.pixels import content_keys

TARGETS = '[inception_v3.tv_in1k, resnet18.a1_in1k, "hf:microsoft/resnet-50"]'


def write_images(root: str, folder: Path, wanted: int) -> None:
    """Class folders of 300 px. A source with too few images is repeated in ever tighter crops."""
    images = (
        pair
        for turn in count()
        for batch in lit_adv.ImageNetSubset(root, size=300, crop_fraction=0.97**turn).test_dataloader()
        for pair in zip(batch.images, batch.labels.tolist(), strict=True)
    )
    seen = set()
    for index, (image, label) in enumerate(islice(images, wanted)):
        seen.add(int(content_keys(image[None])))
        if len(seen) <= index:
            sys.exit("An image repeats. We would score it once and the peer twice.")
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        save_image(image, folder / str(label) / f"{index}.png")


def timed(title: str, *arguments: object) -> None:
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", *map(str, arguments)], check=True)
    print(f"{title}: {time.perf_counter() - started:.1f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="a labelled ImageNet folder")
    parser.add_argument("images", type=int)
    parser.add_argument("--ranks", action="store_true", help="compare ranks, without targets")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_images(options.root, folder / "in", options.images)
        command = ["lit_adv", "test", "--model=MIFGSM", "--data.root", folder / "in", "--data.label_base=0"]
        command += ["--trainer.enable_progress_bar=false"]
        if options.ranks:
            for ranks in (1, 2):
                timed(f"{ranks} ranks", *command, "--trainer.devices", ranks, "--out", folder / str(ranks))
        else:
            timed("ours", *command, "--eval.targets", TARGETS, "--trainer.devices=1", "--out", folder / "ours")
            timed("peer", "benchmarks.peer_script", folder / "in", folder / "peer")


if __name__ == "__main__":
    main()

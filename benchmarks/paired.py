"""The difference between two runs on the same images, with a paired 95% interval: `paired RUN_A RUN_B`."""

import argparse
from collections.abc import Sequence
from statistics import fmean

import torch
from torch import Tensor

from lit_adv.evaluation.transfer import mean_rate
from lit_adv.metrics.rates import Z_95
from lit_adv.reporting.runs import Run, load_runs
from lit_adv.runs.folder import RunFolder


def rate(run: Run, models: list[str], corruption: str | None) -> tuple[float, Tensor]:
    """Mean success over the models or, with a corruption, its mean destruction rate."""
    records = [record for _, record in sorted(RunFolder(run.path).records().items())]

    def right(column: str) -> Tensor:
        return torch.tensor([[r.predictions[model][column] == r.label for r in records] for model in models])

    if corruption:
        return mean_rate(right(corruption), right("clean") & ~right("adversarial"))
    return mean_rate(~right("adversarial"), right("clean"))


def difference(first: tuple[float, Tensor], second: tuple[float, Tensor]) -> str:
    gap, reach = first[0] - second[0], Z_95 * float((first[1] - second[1]).norm())
    return f"{100 * first[0]:.1f} against {100 * second[0]:.1f}: {100 * gap:+.1f} ± {100 * reach:.1f}"


def pooled(rates: Sequence[tuple[float, Tensor]]) -> tuple[float, Tensor]:
    """The mean rate, in which an image's runs count as one observation."""
    return fmean(value for value, _ in rates), torch.stack([shares for _, shares in rates]).mean(0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", nargs="+", help="pairs of run folders")
    parser.add_argument("--pool", action="store_true", help="also average the pairs, which must share their images")
    options = parser.parse_args()
    folders, transfers = options.runs, []
    for pair in zip(folders[::2], folders[1::2], strict=True):
        (first, second), _ = load_runs(pair)
        models = [name for name, model in first.models.items() if not model["white_box"] and name in second.models]
        models = [name for name in models if first.models[name]["clean_accuracy"]]
        print(f"{first.path.name} against {second.path.name}")
        transfers.append((rate(first, models, None), rate(second, models, None)))
        print(f"  success: {difference(*transfers[-1])}")
        if own := [name for name, model in first.models.items() if model["white_box"] and name in second.models]:
            print(f"  white-box: {difference(rate(first, own, None), rate(second, own, None))}")
        for model in models:
            for name in first.models[model]["destruction_rate"]:
                if name in second.models[model]["destruction_rate"]:
                    print(f"  {model}, {name}: {difference(rate(first, [model], name), rate(second, [model], name))}")
    if options.pool:
        print(f"pooled success: {difference(*map(pooled, zip(*transfers, strict=True)))}")


if __name__ == "__main__":
    main()

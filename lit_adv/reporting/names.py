"""What tables and figures call models and attacks."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from lit_adv.reporting.cells import Victim
from lit_adv.reporting.rows import Row
from lit_adv.reporting.runs import Run

_OPTIONS = re.compile(r":[a-z_]+=.*")
_FOLDERS = re.compile(r"[^@:]*[/\\]")
_CHECKPOINT = re.compile(r"\.(pt|pth|ckpt|safetensors)$")
_SOURCE = re.compile(r"^(hf-hub|hf_hub|hf|zero-shot|torchvision|[^@:]*\.py):")
_TILING = re.compile(r"[_-]patch\d+([_-]window\d+)?[_-]\d+")


def _candidates(name: str, weights: str) -> list[str]:
    """From the shortest to the whole name. One that the user chose does not say what it loads, and stays."""
    model, rest = re.split(r"(?= behind |#\d+$)|$", name, maxsplit=1)
    bare = _OPTIONS.sub("", model)
    if weights.startswith(f"timm/{bare}"):
        # A tag such as tf_adv_in1k marks a defended model.
        plain = bare if "adv" in bare else bare.partition(".")[0]
    elif re.search(r"[@:]|\.(onnx|pt2|ts|pt)$", bare) and bare[-4:] in weights:
        plain = _CHECKPOINT.sub("", _FOLDERS.sub("", _SOURCE.sub("", bare)))
    else:
        return [name]
    return [*(each + rest for each in (_TILING.sub("", plain), plain, bare)), name]


def short_names(weights: Mapping[str, str]) -> dict[str, str]:
    """For each model, the shortest name that could stand for no other."""
    candidates = {name: _candidates(name, source) for name, source in weights.items()}
    uses = Counter(each for options in candidates.values() for each in set(options))
    return {name: next((each for each in options if uses[each] == 1), name) for name, options in candidates.items()}


class Names:
    def __init__(self, runs: Sequence[Run], chosen: Mapping[str, str]) -> None:
        self.chosen = chosen
        self.short = short_names({name: model["weights"] for run in runs for name, model in run.models.items()})

    def model(self, name: str) -> str:
        return self.chosen.get(name) or self.chosen.get(self.short[name]) or self.short[name]

    def spellings(self, name: str) -> set[str]:
        return {name, self.short[name], self.model(name)}

    def surrogate(self, run: Run) -> str:
        return " + ".join(map(self.model, run.results["attack"]["surrogates"]))

    def victim(self, victim: Victim) -> str:
        model, applied = self.model(victim.model), victim.defence or victim.corruption
        return f"{model}{' +' if victim.defence else ','} {self.chosen.get(applied, applied)}" if applied else model

    def attack(self, row: Row, label: str | None = None) -> str:
        """`label` is the row's, with some settings left out."""
        label = label or row.label
        return self.chosen.get(label) or self.chosen.get(row.attack, row.attack) + label.removeprefix(row.attack)

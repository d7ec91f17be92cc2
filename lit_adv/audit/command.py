"""The shell command that repeats an audit."""

import inspect
import json
import shlex
from pathlib import Path

from lit_adv.attacks.task import Task
from lit_adv.audit.attack import Audit
from lit_adv.data.module import ImageNetSubset

#: The audit's settings that the command line takes, besides the model and eps.
OPTIONS = ("norm", "defence", "effort", "queries", "transfer_from", "precision", "seed")


def eps_text(eps: float) -> str:
    """In levels where that is exact and is how people write it."""
    levels = round(eps * 255)
    return f"{levels}/255" if 0 < levels < 51 and eps == levels / 255 else repr(eps).removesuffix(".0")


def repeating_command(audit: Audit, task: Task, out: Path, min_accuracy: float | None) -> str | None:
    """None if the model, its defence or the data were Python objects, which no command can name."""
    source, budgets = task.given.surrogates[0].source, ", ".join(map(eps_text, audit.eps))
    if not (source and task.repeatable and isinstance(audit.defence, str | None)):
        return None
    defaults = inspect.signature(ImageNetSubset).parameters
    options = {f"data.{name}": value for name, value in task.settings.items() if value != defaults[name].default}
    options["eps"] = budgets if len(audit.eps) == 1 else f"[{budgets}]"
    options |= {name: value for name, value in audit.changed_settings().items() if name in OPTIONS}
    options |= {"min_accuracy": min_accuracy, "out": str(out)}
    words = ["lit-adv", "audit", source]
    for name, value in options.items():
        if value is not None:
            words += [f"--{name}", value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)]
    return shlex.join(words)

"""`lit-adv audit`: how robust one model is, as a table, a page and an exit status."""

import sys
from collections.abc import Sequence

from jsonargparse import ArgumentParser, Namespace
from lightning.pytorch import Trainer

from lit_adv.audit import Audit, AuditRun
from lit_adv.audit.command import OPTIONS
from lit_adv.audit.run import PAGE
from lit_adv.audit.summary import summary_table
from lit_adv.cli.arguments import PARSER_OPTIONS, plain_errors
from lit_adv.cli.test import default_folder
from lit_adv.cli.trainer import LAUNCH, TRAINER_DEFAULTS, attach
from lit_adv.core.errors import InputError
from lit_adv.data.module import ImageNetSubset
from lit_adv.models.sharing import shared_models

#: The audit is complete, and a robust accuracy is below --min_accuracy.
TOO_WEAK = 3
USAGE = """usage: lit-adv audit MODEL --data.root DIR [--eps EPS] [options]

Find out how robust one model is, and write report.html and audit.json. The same command resumes the audit.

  lit-adv audit net.py:Net@weights.pt --data.root DIR --eps '[2/255, 4/255, 8/255]' --out runs/audit
  lit-adv audit model.onnx --data.root DIR --eps 8/255 --defence jpeg:75 --min_accuracy 0.4

  MODEL                  A timm name, a checkpoint, FILE.py:NAME@WEIGHTS, or an .onnx, .pt2 or .ts file.
  --eps EPS              One budget or a list, for images in [0, 1]. (default: [2/255, 4/255, 8/255])
  --norm NORM            linf or l2. (default: linf)
  --defence FILTER       Audit the model behind a filter, such as jpeg:75, bits:3 or package.module:name.
  --min_accuracy SHARE   Exit with status 3 if a robust accuracy is lower, such as 0.4.
  --out DIR              The run folder. By default, a folder below runs/.
  --effort N             1, 2 or 3. Each level spends several times more on the images that hold. (default: 1)
  --queries N            The most queries for one image at one eps, where gradients fail. (default: 5000)
  --transfer_from LIST   The surrogates to use where gradients fail. By default, two public ImageNet models.
  --precision FORMAT     Of the gradient passes: auto, fp32, bf16 or fp16. Breaks are confirmed in fp32.
  --seed N               With an image's pixels, decides every random draw for it. (default: 0)
  --data.root DIR        The images, in any of the usual layouts.
  --data.limit N         Take a seeded, class-balanced subset of this many.
  --data.classes FILE    The class names, in the model's order.
  --trainer.devices N    How many devices share the images.

lit-adv test --help lists the other --data and --trainer options, which work here too."""


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="lit-adv audit", **PARSER_OPTIONS)
    parser.add_argument("model", type=str, nargs="?")
    parser.add_argument("--transfer_from", type=list[str] | str)
    parser.add_argument("--min_accuracy", type=float)
    for name in ("eps", "norm", "defence", "precision", "out"):
        parser.add_argument(f"--{name}", type=str)
    for name in ("effort", "queries", "seed"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_class_arguments(ImageNetSubset, "data")
    parser.add_class_arguments(Trainer, "trainer", fail_untyped=False)
    parser.set_defaults({f"trainer.{name}": value for name, value in TRAINER_DEFAULTS.items()})
    return parser


def _attack(given: Namespace) -> Audit:
    if not given.model:
        raise InputError("Name the model to audit, as in: lit-adv audit MODEL --data.root DIR --eps 4/255")
    settings = {name: given[name] for name in OPTIONS if given[name] is not None}
    if given.eps is not None:
        settings["eps"] = [each for each in given.eps.strip("[] ").split(",") if each.strip()]
    if isinstance(given.transfer_from, str):
        settings["transfer_from"] = [given.transfer_from]
    return Audit(given.model, **settings)


def audit(arguments: Sequence[str]) -> None:
    if not arguments or {"-h", "--help"} & set(arguments):
        print(USAGE)
        return
    with shared_models():
        with plain_errors():
            parser = _parser()
            given = parser.parse_args(list(arguments))
            made = parser.instantiate_classes(given)
        attack, data, trainer = _attack(given), made.data, made.trainer
        selection = {name: str(value) for name, value in given.data.items()}
        run = AuditRun(given.out or default_folder(attack, selection), given.min_accuracy)
        run.makes_way = not given.out
        attach(trainer, run, "Audit")
        if trainer.is_global_zero and trainer.num_nodes == 1 and not LAUNCH:
            # Before the other ranks start, so that a mistake costs no launch.
            run.open(attack, data, trainer.strategy.root_device)
        trainer.test(attack, datamodule=data, verbose=False)
    assert run.summary
    if trainer.is_global_zero:
        table = summary_table(run.summary)
        table.notes.append(f"The report is {run.folder.path / PAGE}")
        table.show()
        # The other ranks end with 0, or their launcher would take the verdict for a crash.
        if run.summary.passed is False:
            sys.exit(TOO_WEAK)

"""`lit-adv test`: one attack, one run folder, one table."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import yaml
from lightning.pytorch.cli import ArgsType, LightningArgumentParser, LightningCLI
from pydantic import JsonValue

from lit_adv.attacks.base import Attack
from lit_adv.cli.arguments import PARSER_OPTIONS, add_evaluation, plain_errors, spelled_out
from lit_adv.cli.trainer import LAUNCH, TRAINER_DEFAULTS, attach
from lit_adv.cli.usage import show_help
from lit_adv.data.module import ImageNetSubset
from lit_adv.evaluation.callback import Evaluation, as_attack
from lit_adv.models.sharing import shared_models
from lit_adv.reporting.run_table import run_table

_SPEED_ONLY = ("batch_size", "num_workers")
_USAGE = """usage: lit-adv test --model ATTACK [--model.surrogate MODEL] [--data.root DIR] [options]

Attack a surrogate, score the targets and write a run folder. The same command resumes it.

  lit-adv test --model TRAP --model.surrogate resnet50.a1_in1k --model.eps 16/255 \\
      --data.root DIR --data.limit 1000 --eval.targets '[resnet18.a1_in1k]' --out runs/trap

  --config FILE          A run's config.yaml, any YAML file of options, or a preset such as trap.
  --print_config         Print every option with its value, and stop.
  --model ATTACK         An attack of your own as module.Class, or one of:
{attacks}
  --model.help ATTACK    List all the settings of one attack."""


class TestCLI(LightningCLI):
    """Attack a surrogate, score the targets and write a run folder."""

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        add_evaluation(parser)
        parser.add_argument("--out", type=str | None, help="The run folder. By default, a folder below runs/.")
        parser.add_argument(
            "--import_from", type=list[str], default=[], help="In a config, folders with your own modules."
        )

    def evaluation(self) -> Evaluation:
        config, attack = self.config, as_attack(self.model)
        if type(config["seed_everything"]) is int:
            attack.seed = attack.seed or config["seed_everything"]
        dumped = yaml.safe_load(self.parser.dump(config, skip_none=False))
        evaluation = Evaluation(config["out"] or default_folder(attack, dumped["data"]), **self.config_init["eval"])
        evaluation.makes_way = not config["out"]
        evaluation.config = {"trainer": dumped["trainer"]}
        if folders := config["import_from"]:
            evaluation.config["import_from"] = folders
        return evaluation

    def parse_arguments(self, parser: LightningArgumentParser, args: ArgsType) -> None:
        if isinstance(args, list) and {"-h", "--help"} & set(args):
            show_help(parser, _USAGE)
        super().parse_arguments(parser, args)


def default_folder(attack: Attack, data: Mapping[str, JsonValue]) -> Path:
    """Named after the settings, so that the same command resumes and another one starts afresh."""
    settings, selection = attack.config(), {key: value for key, value in data.items() if key not in _SPEED_ONLY}
    for section, key in ((settings["init_args"], "defence"), (selection, "classes"), (selection, "split")):
        if section.get(key) is None:
            section.pop(key, None)  # as release 0.1 named the folder, which had none of these
    digest = hashlib.sha256(json.dumps([settings, selection], sort_keys=True).encode()).hexdigest()
    return Path("runs", f"{type(attack).__name__.lower()}-{digest[:6]}")


def test(arguments: Sequence[str]) -> None:
    with shared_models():
        with plain_errors():
            cli = TestCLI(
                Attack,
                ImageNetSubset,
                args=spelled_out(arguments),
                run=False,
                subclass_mode_model=True,
                save_config_callback=None,
                seed_everything_default=False,
                auto_configure_optimizers=False,
                load_from_checkpoint_support=False,
                trainer_defaults=TRAINER_DEFAULTS,
                parser_kwargs={"prog": "lit-adv test", "description": TestCLI.__doc__, **PARSER_OPTIONS},
            )
        attack, data, trainer, evaluation = cli.model, cli.datamodule, cli.trainer, cli.evaluation()
        attach(trainer, evaluation, type(attack).__name__)
        if trainer.is_global_zero and trainer.num_nodes == 1 and not LAUNCH:
            # Before the other ranks start, so that a mistake costs no launch.
            evaluation.open(attack, data, trainer.strategy.root_device)
        trainer.test(attack, datamodule=data, verbose=False)
    if trainer.is_global_zero:
        table = run_table(evaluation.results)
        table.notes.append(f"Saved in {evaluation.folder.path}")
        table.show()

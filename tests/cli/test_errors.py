import signal

import pytest
import timm
import torch

from lit_adv import Attack
from tests.support import save

MISTAKES = [
    ("--model.eps 16", "16/255"),
    ("--model.eps .nan", "eps"),
    ("--model.eps lots", "eps"),
    ("--model.eps 1/0", "eps"),
    ("--model.steps 0", "steps must be at least 1"),
    ("--model.stepz 3", "stepz"),
    ("--model.precision half", "precision"),
    ("--model TRAPP", "Did you mean TRAP"),
    ("--model no.Such", "Cannot import the attack no.Such"),
    ("--model ILA --model.layer layer33", "layer3"),
    ("--model.surrogate resnet5O", "Did you mean resnet50"),
    ("--model.surrogate resnet50.a1_in1", "resnet50.a1_in1k"),
    ("--model.surrogate torchvision:resnet5", "resnet50"),
    ("--model.surrogate test_resnet@nowhere.pt", "nowhere.pt"),
    ("--model.surrogate hf:./nowhere/at/all", "nowhere"),
    ("--model Precomputed", "--model.folder"),
    ("--data.root nowhere", "does not exist"),
    ("--data.labels nowhere.csv", "nowhere.csv"),
    ("--data.limit 0", "--data.limit"),
    ("--data.size 5", "--data.size"),
    ("--data.nonsense 1", "nonsense"),
    ("--eval.corruptions [jpeg:0]", "from 1 to 100"),
    ("--eval.corruptions [blurr:1]", "Did you mean blur"),
    ("--eval.snapshots [11]", "10 steps"),
    ("--trainer.precision bf16-true", "--model.precision"),
    ("--trainer.strategy ddp_spawn", "--trainer.strategy ddp"),
    ("--trainer.accelerator abacus", "abacus"),
    ("--config nowhere.yaml", "nowhere.yaml"),
    ("--data.root . --out .", "same folder"),
    ("--out /dev/null/run", "Cannot write"),
]


def one_message(finished):
    (line,) = finished.err.splitlines()
    assert line.startswith("lit-adv: error: ") and len(line) < 400
    return line


@pytest.mark.parametrize(("options", "cause"), MISTAKES)
def test_a_mistake_gets_one_message_and_writes_nothing(cli, world, tmp_path, options, cause):
    assert cause in one_message(cli(world.command("run", *options.split()), status=2))
    assert not list(tmp_path.iterdir())


def test_the_attack_is_required(cli):
    assert "model" in one_message(cli("test", status=2))


def test_weights_that_cannot_be_fetched(cli, world, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError("no route\nand a second line")

    monkeypatch.setattr(timm, "create_model", offline)
    assert "weights of resnet18: no route" in one_message(
        cli("test", "--model", "FGSM", "--model.surrogate", "resnet18", status=2)
    )


def test_a_target_with_another_head(cli, world, tmp_path):
    torch.save(timm.create_model("test_resnet", num_classes=9).state_dict(), tmp_path / "nine.pt")
    assert "has 9 outputs" in one_message(
        cli(world.command("run", "--eval.targets", "[test_resnet@nine.pt]"), status=2)
    )


def test_labels_that_start_at_one(cli, world, tmp_path):
    for number, (image, label) in enumerate(zip(world.images[:9], world.labels, strict=False)):
        save(image, tmp_path / "data" / str(int(label) + 1) / f"{number}.png")
    command = world.command("run", "--data.root", "data")
    assert "--data.label_base 1" in one_message(cli(command, status=2))
    cli(command, "--data.label_base", 1)


def test_help_and_print_config(cli):
    assert "warp the clean image" in " ".join(cli("test", "--model.help", "TRAP").out.split())
    assert "steps: 300" in cli("test", "--model", "trap", "--print_config").out
    assert "trap/table1" in cli("sweep", "--help").out


@pytest.mark.parametrize("command", ["test", "sweep"])
def test_the_help_is_short_and_has_the_usual_options(cli, command):
    printed = cli(command, "--help").out
    assert len(printed.splitlines()) <= 150
    assert all(f"\n  --{name} " in printed for name in ("model.eps", "data.root", "data.limit", "eval.targets", "out"))


@pytest.mark.parametrize(
    ("command", "text"),
    [
        ("sweep twice.yaml", "attacks: [FGSM]\nattacks: [PGD]"),
        ("sweep twice.yaml", "attacks:\n  - {attack: PGD, eps: 1/255, eps: 2/255}"),
        ("test --config=twice.yaml", "model: FGSM\ndata: {limit: 1, limit: 2}"),
    ],
)
def test_a_key_given_twice(cli, tmp_path, command, text):
    (tmp_path / "twice.yaml").write_text(text)
    assert "is given twice, on lines" in one_message(cli(command.split(), status=2))


@pytest.mark.parametrize(
    ("error", "status", "cause"),
    [
        (RuntimeError("DefaultCPUAllocator: can't allocate memory"), 1, "--data.batch_size"),
        (MemoryError(), 1, "--data.batch_size"),
        (KeyboardInterrupt(), 130, "resumes"),
    ],
)
def test_trouble_while_batching_gets_one_line(cli, world, monkeypatch, error, status, cause):
    def fail(*_):
        raise error

    monkeypatch.setattr(Attack, "on_before_batch_transfer", fail)
    handler = signal.getsignal(signal.SIGINT)
    (line,) = cli(world.command("run", "--trainer.enable_progress_bar", "false"), status=status).err.splitlines()
    assert cause in line and signal.getsignal(signal.SIGINT) is handler

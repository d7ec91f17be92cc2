"""Does what a page tells its reader to do, in the working folder."""

import configparser
import inspect
import json
import re
import shlex
import shutil
import subprocess
from importlib import import_module, metadata
from pathlib import Path

import pytest
import yaml
from tensorboard.plugins.core.core_plugin import CorePluginLoader
from tensorboard.program import TensorBoard
from torch.distributed import run as torchrun

from lit_adv.cli import grid
from lit_adv.cli.arguments import ATTACKS
from lit_adv.cli.main import COMMANDS, main
from lit_adv.reporting import report
from lit_adv.reporting.layout import read_layout
from tests.docs import toy_benchmarks
from tests.docs.pages import blocks
from tests.docs.stand_ins import variables
from tests.support import REPOSITORY

#: A line of nothing but these goes to a real shell.
FILE_TOOLS = {"cat", "cp", "echo", "head", "ls", "mkdir", "sed", "tail"}
SRUN_OPTIONS = {"--nodes", "--ntasks", "--ntasks-per-node", "--gpus", "--gpus-per-node", "--kill-on-bad-exit"}


class Reader:
    def __init__(self, text, capsys, patch):
        self.blocks, self.capsys, self.scope = blocks(text), capsys, {"__name__": "__main__", **variables()}
        self.commands = " ".join(block.code for block in self.blocks if block.language in ("sh", "inline"))
        self.printed, self.last_test, self.own_sweep = "", None, False
        every_cell, every_plot = grid.cells, report.plots
        # Drawing is slow, so only the figures that the page names are drawn.
        patch.setattr(report, "plots", lambda *given: [each for each in every_plot(*given) if each[0] in text])
        patch.setattr(grid, "cells", lambda *arguments: self._few(every_cell(*arguments)))

    def follow(self):
        for block in self.blocks:
            try:
                run = getattr(self, f"{block.language}_block", None)
                assert run, f"No test can run a block in the language '{block.language}'."
                run(block)
            except BaseException as error:
                error.add_note(f"In the block at line {block.line}:\n{block.code}")
                raise

    # The kinds of block.

    def python_block(self, block):
        exec(compile(block.code, f"<line {block.line}>", "exec"), self.scope)

    def yaml_block(self, block):
        """One that no command of the page names is used as what its keys show it to be."""
        if not (block.file and block.file in self.commands):
            (path := Path(f"line-{block.line}.yaml")).write_text(block.code, encoding="utf-8")
            if "attacks" in (keys := yaml.safe_load(block.code)):
                self.lit_adv(["sweep", path.name])
            elif "model" in keys:
                self.lit_adv(["test", "--config", path.name])
            else:
                read_layout(path)

    def json_block(self, block):
        shown, written = json.loads(block.code), [json.loads(file.read_bytes()) for file in Path().rglob("*.json")]
        assert any(_has_keys(each, shown) for each in written), "No file of the page's commands has these keys."

    def text_block(self, block):
        """Output, whose words the page's commands must have printed. Its figures are those of real models."""
        printed = _words(self.printed + "".join(self.capsys.readouterr()))
        for line in block.code.splitlines():
            assert _words(line) in printed, f"No command printed '{line}'."

    def latex_block(self, block):
        for name in re.findall(r"\\(?:input|includegraphics)\{(.+?)\}", block.code):
            assert Path(f"{name}.tex").is_file() or Path(f"{name}.pdf").is_file(), f"No command wrote {name}."
        if shutil.which("pdflatex"):
            start = r"\documentclass[twocolumn]{article}\usepackage{booktabs,graphicx}\begin{document}"
            Path("page.tex").write_text(f"{start}\n{block.code}\\end{{document}}", encoding="utf-8")
            subprocess.run(["pdflatex", "-halt-on-error", "page.tex"], check=True, stdin=subprocess.DEVNULL)

    def sh_block(self, block):
        subprocess.run(["bash", "-n"], input=block.code, text=True, check=True)
        for line in block.code.replace("\\\n", " ").splitlines():
            commands = _simple_commands(line)
            if commands and all(words[0] in FILE_TOOLS for words in commands):
                subprocess.run(["bash", "-ec", line], check=True)
            else:
                for words in commands:
                    self.run(words)

    def inline_block(self, block):
        """A sentence may only name a command, perhaps with one option. `...` stands for the reader's options."""
        if named := re.fullmatch(r"lit-adv (\w+)( --[\w.]+)?", block.code):
            assert named[1] in COMMANDS
            assert not named[2] or named[2] in self.lit_adv([named[1], "--help"])
        else:
            self.run(shlex.split(block.code.replace("...", "--model FGSM")))

    # The programs that really run.

    def run(self, words):
        programs = {"lit-adv": self.lit_adv, "python": self.python, "make": self.make, "source": self.source}
        programs |= {"pip": self.pip, "tensorboard": self.tensorboard, "srun": self.srun, "torchrun": self.torchrun}
        assert words[0] in programs, f"No test can run the program '{words[0]}'."
        programs[words[0]](words[1:])

    def lit_adv(self, words):
        words = [word for each in words for word in (each.split("=") if "--trainer.devices=" in each else [each])]
        if "--trainer.devices" in words:
            words[words.index("--trainer.devices") + 1] = "1"
        if words[0] == "report":
            self._make_other_runs(words[1:])
        self.last_test = words if words[0] == "test" and "--out" in words else self.last_test
        self.own_sweep = words[0] == "sweep" and any(words[1] == block.file for block in self.blocks)
        try:
            main(words)
            status = 0
        except SystemExit as stop:
            status = stop.code
        out, err = self.capsys.readouterr()
        assert status == 0 or (status == 3 and "--min_accuracy" in words), err
        self.printed += out + err
        return out

    def _make_other_runs(self, words):
        """A report may name `runs/ila` for the page's last command with the attack ILA."""
        for folder in map(Path, words):
            is_attack = folder.name.upper() in map(str.upper, ATTACKS)
            if self.last_test and folder.parent.name == "runs" and is_attack and not folder.exists():
                self.lit_adv([*self.last_test, "--model", folder.name, "--out", str(folder)])

    def _few(self, cells):
        """Of a shipped sweep, two cells and two of the page's baselines. Of the page's own, one surrogate's."""
        if self.own_sweep:
            return [cell for cell in cells if cell.settings.get("surrogate") == cells[0].settings.get("surrogate")]
        named = re.findall(r"--against [\"']?([\w+*-]+)", self.commands)
        baselines = [cell for cell in cells if (cell.label or cell.class_path.rpartition(".")[2]) in named]
        return [cell for cell in cells if cell in cells[:2] + baselines[:2]]

    def python(self, words):
        flag, module, *rest = words
        assert flag == "-m", "No test can run Python with anything but -m."
        unrun = {"pytest": self.pytest, "benchmarks.gpu": self.gpu_check, "benchmarks.survival": self.survival}
        if module in unrun:
            unrun[module](rest)
        elif module == "lit_adv":
            self.lit_adv(rest or ["--help"])
        else:
            assert module.startswith("benchmarks."), f"No test can run the module '{module}'."
            toy_benchmarks.run(module, rest, self.run)

    # The programs that cannot run in a test, each with as much of it as can be checked.

    def make(self, words):
        """The targets exist, and their `lit-adv` commands run."""
        for line in _dry_run(words).splitlines():
            if line.startswith(".venv/bin/lit-adv "):
                self.lit_adv(shlex.split(line)[1:])

    def source(self, words):
        """The environment is the one that make creates."""
        assert f"-m venv {words[0].removesuffix('/bin/activate')}\n" in _dry_run([])

    def pip(self, words):
        """Our extras exist, and any other package is one that the tests have."""
        (setup := configparser.ConfigParser()).read(REPOSITORY / "setup.cfg")
        assert words[0] == "install"
        for wanted in set(words[1:]) - {"-e", "--no-deps"}:
            name, *extras = re.findall(r"[\w.-]+", wanted)
            assert name in (".", setup["metadata"]["name"]) or metadata.version(name)
            assert set(extras) <= set(setup["options.extras_require"])

    def tensorboard(self, words):
        """Its parser takes the arguments, and the folder holds events. No server is started."""
        (board := TensorBoard([CorePluginLoader()], assets_zip_provider=object)).configure(["tensorboard", *words])
        assert any(Path(board.flags.logdir).rglob("events.out.tfevents.*"))

    def srun(self, words):
        """The command behind it runs, on one rank."""
        start = words.index("lit-adv")
        assert {word.partition("=")[0] for word in words[:start]} <= SRUN_OPTIONS
        self.run(words[start:])

    def torchrun(self, words):
        """Its parser takes the arguments, and the command behind it runs, on one rank."""
        given = torchrun.parse_args(words)
        self.python(["-m"] * given.module + [given.training_script, *given.training_script_args])

    def pytest(self, words):
        """The files and plug-ins exist. The suite runs them itself."""
        for word in (word for word in words if not word.startswith("-")):
            assert (REPOSITORY / word).exists() or (REPOSITORY / f"{word.replace('.', '/')}.py").exists()

    def gpu_check(self, words):
        """It imports, its parser takes the arguments, and it stops for want of a GPU."""
        with pytest.raises(SystemExit):
            toy_benchmarks.run("benchmarks.gpu", [word for word in words if word != "--stand-in"], self.run)
        assert "finds no GPU" in self.capsys.readouterr().err

    def survival(self, words):
        """It imports and takes no arguments. It forks ranks, which a process that has used torch cannot do safely."""
        assert not words
        assert not inspect.signature(import_module("benchmarks.survival").main).parameters


def _simple_commands(line):
    lexer = shlex.shlex(line, posix=True, punctuation_chars=True)
    lexer.whitespace_split, commands = True, [[]]
    for word in lexer:
        if word in ("&&", ";", "|", "("):
            commands.append([])
        else:
            commands[-1].append(word)
    return [words for words in commands if words]


def _dry_run(targets):
    command = ["make", "--dry-run", "--always-make", "--directory", REPOSITORY, *targets]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def _words(text):
    return " ".join(re.findall(r"[^\W\d_]+", text))


def _has_keys(found, shown):
    if isinstance(shown, dict):
        return isinstance(found, dict) and all(key in found and _has_keys(found[key], shown[key]) for key in shown)
    if isinstance(shown, list):
        return isinstance(found, list) and all(any(_has_keys(each, item) for each in found) for item in shown)
    return True

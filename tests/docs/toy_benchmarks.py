"""Runs `python -m benchmarks.NAME` in this process. A benchmark that is not listed here runs as it is written."""

import ast
import contextlib
import inspect
import io
import resource
import subprocess
import sys
from dataclasses import replace
from importlib import import_module
from types import SimpleNamespace

import pytest

from tests.docs.stand_ins import cap


def run(name, arguments, run_command):
    """`run_command` takes the place of the processes that the benchmark would start."""
    module = import_module(name)
    entry = ast.parse(inspect.getsource(module)).body[-1]
    assert ast.unparse(entry).startswith("if __name__ == '__main__':"), f"{name} is no program."
    with pytest.MonkeyPatch.context() as patch:
        if hasattr(module, "subprocess"):
            patch.setattr(module, "subprocess", _in_process(run_command))
        shrink = globals().get(name.removeprefix("benchmarks."), lambda *_: None)
        patch.setattr(sys, "argv", [name, *(shrink(patch, module, arguments) or arguments)])
        exec(compile(ast.Module(entry.body, []), module.__file__, "exec"), vars(module))


def _in_process(run_command):
    def call(command, **_):
        run_command(["python", *map(str, command[command.index("-m") :])])
        return SimpleNamespace(pid=None)

    def check_output(command, **_):
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            call(command)
        return printed.getvalue()

    return SimpleNamespace(run=call, Popen=call, check_output=check_output, DEVNULL=subprocess.DEVNULL)


# Each function below makes the benchmark of its name small, and returns the arguments if it changes them.


def autoattack(patch, module, arguments):
    peer = module.AutoAttack(lambda images: images, eps=0.1, norm="Linf", device="cpu")
    for kind in {type(each) for each in (peer.apgd, peer.apgd_targeted, peer.fab, peer.square)}:
        cap(patch, kind, n_iter=2, n_queries=2, n_target_classes=1)
    patch.setattr(module, "SOLVER_ONLY", [0, 1])
    resnet_case = module.resnet_case
    patch.setattr(module, "resnet_case", lambda folder, _: resnet_case(folder, 1))


def cold(patch, module, arguments):
    return ["6" if word.isdecimal() else word for word in arguments]


def data_forms(patch, module, arguments):
    measure = module.measure
    patch.setattr(module, "measure", lambda write, make, count: measure(write, make, 10))
    patch.setattr(module, "peak_mib", lambda work: work() or 0)


def masks(patch, module, arguments):
    return [*arguments, "--images", "2", "--masks", "none", "rounding"]


def overhead(patch, module, arguments):
    return [*arguments, "FGSM"]


def peer_script(patch, module, arguments):
    patch.setattr(module, "FromHub", lambda: module.from_timm("resnet34"))


def peers(patch, module, arguments):
    patch.setattr("torchattack.SSA.transform", lambda self, images: images)  # it works only at 224 px


def rewrites(patch, module, arguments):
    """Without the case that times the start of a process."""
    patch.setattr(module, "CASES", {name: replace(case, images=1) for name, case in module.CASES.items()})
    return arguments or list(module.CASES)


def scale(patch, module, arguments):
    write = module.write_toy_job
    patch.setattr(module, "write_toy_job", lambda folder, images: write(folder, min(images, 2)))
    patch.setattr(module, "os", SimpleNamespace(wait4=lambda *_: (0, 0, resource.getrusage(resource.RUSAGE_SELF))))


def throughput(patch, module, arguments):
    peers(patch, module, arguments)
    seconds = module.seconds
    patch.setattr(module, "seconds", lambda make, steps, *rest: seconds(make, min(steps, 2), *rest))
    patch.setattr(module, "TABLES", {name: (rows, models[:1]) for name, (rows, models) in module.TABLES.items()})

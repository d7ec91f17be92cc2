"""Replaying a recorded step in place of the Python that made it: on CUDA as one graph, and compiled for a long job."""

import logging
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from lit_adv.core.errors import first_line
from lit_adv.engine.holdings import Holdings, Route
from lit_adv.engine.recording import Program, Recording
from lit_adv.models.backends.cuda import Graph, miscompiles
from lit_adv.models.surrogate import Cost

log = logging.getLogger(__name__)
StepFunction = Callable[[], Sequence[Tensor]]
# Two steps are recorded and one is compared, so a shorter phase has nothing to gain.
_FEWEST_STEPS = 5
_MOST_RECORDINGS = 3
_KEPT = 3
# A replay's error over the size of the step. Atomic sums flip a few signs, and compiled kernels round differently.
_TOLERANCE, _COMPILED_TOLERANCE = 0.25, 0.5


class Replay:
    """A program on tensors of its own, so that it serves every batch whose step has the same program."""

    def __init__(self, recording: Recording, compiler: str | None, beside: Graph | None) -> None:
        self.program, self.compiler = recording.program, compiler
        self._own = [each.detach().clone() for each in recording.inputs]
        self.state = [self._own[number] for number in self.program.written]
        module = self.program.module()
        function = torch.compile(module, backend=compiler, fullgraph=True, dynamic=False) if compiler else module
        self.run: StepFunction = partial(function, *self._own)
        self.graph = Graph(self.run, recording.device, beside) if recording.device.type == "cuda" else None
        self.run = self.graph or self.run
        #: Where the latest batch held the inputs, and whether the batch before held them in the same places.
        self.route: Route | None = None
        self.is_settled = False

    def take_up(self, inputs: Sequence[Tensor]) -> None:
        torch._foreach_copy_(self._own, list(inputs))


#: Takes steps until it has a replay, with the tensors that it is to read and the cost of one step.
_Finding = Generator[Sequence[Tensor], None, tuple[Replay, Sequence[Tensor], Sequence[float]] | None]


class Replays:
    """An attack's recorded steps, kept from batch to batch."""

    def __init__(self) -> None:
        #: Whether to replay. By default that is done on every device but the CPU, which gains nothing from it.
        self.enabled: bool | None = None
        #: On CUDA, a phase is compiled if it comes to this much work over all batches, in ResNet-50 passes.
        self.compile_from = 1e6
        self.compiler = "inductor"
        #: How often each phase is expected to run, times the size of its passes over a ResNet-50's.
        self.weight = 1.0
        self.replayed_steps = 0
        self.kept: list[Replay] = []
        self._failed: list[Program] = []

    def __reduce__(self) -> tuple[object, ...]:
        return Replays, ()

    def steps(
        self, step: StepFunction, search: object, count: int, cost: Cost, device: torch.device
    ) -> Iterator[Sequence[Tensor]]:
        """Take steps of a phase of `count`, and yield their outputs. It ends as soon as no replay is to be had."""
        if count < _FEWEST_STEPS or not (device.type != "cpu" if self.enabled is None else self.enabled):
            return
        found = (yield from self._by_route(step, search, cost)) or (
            yield from self._by_recording(step, search, count, cost, device)
        )
        if not found:
            return
        replay, inputs, spent = found
        state = [inputs[number] for number in replay.program.written]
        replay.take_up(inputs)
        while True:
            outputs = [each.clone() for each in replay.run()]
            torch._foreach_copy_(state, replay.state)
            cost.passes, cost.forward_passes, cost.work = map(sum, zip(_counts(cost), spent, strict=True))
            self.replayed_steps += 1
            yield outputs

    def _by_route(self, step: StepFunction, search: object, cost: Cost) -> _Finding:
        """A recording takes many times as long as a step. One plain step makes whatever the search keeps ahead."""
        if settled := [each for each in self.kept if each.is_settled]:
            before, outputs = _counts(cost), step()
            spent, holdings = _since(before, cost), Holdings(search)
            yield outputs
            for replay in settled:
                if replay.route and replay.route.outline == holdings.outline:
                    return replay, replay.route.inputs(holdings), spent
        return None

    def _by_recording(
        self, step: StepFunction, search: object, count: int, cost: Cost, device: torch.device
    ) -> _Finding:
        earlier = None
        for _ in range(_MOST_RECORDINGS):
            before = _counts(cost)
            recording = Recording(step, device)
            spent = _since(before, cost)
            yield recording.outputs
            replay = next((each for each in self.kept if each.program == recording.program), None)
            if recording.program in self._failed:
                return None
            if not recording.obstacle and (replay or (earlier and recording.repeats(earlier))):
                break
            earlier = recording
        else:
            self._give_up(recording, recording.obstacle or "its operators change from step to step")
            return None

        state = [recording.inputs[number] for number in recording.program.written]
        for compiler in () if replay else self._compilers(recording, spent[-1] * count):
            if replay := self._tried(recording, compiler):
                start, found = [each.clone() for each in state], [each.clone() for each in replay.run()]
                yield (outputs := step())
                if _agree([*replay.state, *found], [*state, *outputs], start, compiler):
                    self.kept = [replay, *self.kept][:_KEPT]
                    break
                replay = None
        if not replay:
            self._give_up(recording, "no replay of it matched the step itself")
            return None
        route = Route.of(recording, Holdings(search))
        replay.route, replay.is_settled = route, route == replay.route
        return replay, recording.inputs, spent

    def _compilers(self, recording: Recording, work: float) -> list[str | None]:
        repays = work * self.weight >= self.compile_from and (recording.device.type == "cuda" or self.enabled)
        faulty = any(miscompiles(function, args) for function, args, _ in recording.program.calls)
        return (
            [self.compiler, None] if repays and not (faulty or torch.are_deterministic_algorithms_enabled()) else [None]
        )

    def _tried(self, recording: Recording, compiler: str | None) -> Replay | None:
        try:
            replay = Replay(recording, compiler, self.kept[0].graph if self.kept else None)
            replay.run()
        # A compiler or a capture may fail in any way, and the step itself is still there.
        except Exception as error:
            log.info("A step could not be %s: %s", "compiled" if compiler else "captured", first_line(error))
            return None
        replay.take_up(recording.inputs)
        return replay

    def _give_up(self, recording: Recording, reason: str) -> None:
        log.info("A step is not replayed, because %s.", reason)
        self._failed = [recording.program, *self._failed][:_KEPT]


def _counts(cost: Cost) -> tuple[float, float, float]:
    return cost.passes, cost.forward_passes, cost.work


def _since(before: Sequence[float], cost: Cost) -> list[float]:
    return [now - then for now, then in zip(_counts(cost), before, strict=True)]


def _agree(found: Sequence[Tensor], expected: Sequence[Tensor], start: Sequence[Tensor], compiler: str | None) -> bool:
    """The state is judged by how far it moved from `start`, and the outputs after it by their own size."""
    origins = [*start, *map(torch.zeros_like, expected[len(start) :])]
    for own, other, origin in zip(found, expected, origins, strict=True):
        if own.is_floating_point():
            error, moved = (torch.where(each == other, 0, each - other).norm() for each in (own, origin))
            if not error <= (_COMPILED_TOLERANCE if compiler else _TOLERANCE) * moved:
                return False
        elif not torch.equal(own, other):
            return False
    return True

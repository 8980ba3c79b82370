"""Traces a graph at several batch sizes, and refuses what tracing cannot follow."""

from collections.abc import Iterator

from ..errors import CaptureError, TuttiError
from . import results
from .arguments import Task
from .calls import Caller, Trace
from .environment import place_of_python_draw, python_generators
from .module_state import ModuleState
from .nodes import Node, Origin, ancestors
from .problems import Place, Problem
from .tracer import READS_VALUES

SIZES, LARGER_SIZES = (3, 5, 7), (33, 35, 37)

_PYTHON_RANDOMNESS = (
    "Python's or NumPy's random numbers would be drawn only once. Use torch.rand, torch.randn or torch.randint."
)
_SEEDED = (
    "A random generator is seeded within the call, so every call draws the same. Draw once, and keep the result in a "
    "buffer."
)
_COUNTER = (
    "A Python counter, list or random generator changes from call to call, and Tutti runs no Python. Keep state in a "
    "registered buffer, and draw with torch.rand."
)
_UNREPEATABLE = (
    "Two calls with the same batch size compute different things, so Python holds some state, draws random numbers or "
    "reads the data. Use registered buffers and PyTorch's own ops."
)
_CUT_SLICE = "A slice or split takes all of a small batch, but only a part of a large one. Take all the samples."
_FIRST_CALL = "The model sets up a parameter or buffer in its first call. Call it once before the capture."
_IN_EVALUATION = "A buffer changes in evaluation mode. Change it only `if self.training`."
_FOREIGN = (
    "A tensor of shape {} requires a gradient, but is no parameter of the model, so it would not be trained. Make it "
    "one, or freeze it with requires_grad_(False)."
)


class GraphTracer:
    def __init__(self, task: Task, state: ModuleState, dense_tables: set[str]) -> None:
        self._task, self._state, self._caller = task, state, Caller(task, state, dense_tables)
        self.problems: list[Problem] = []

    def traces(self, graph: str) -> list[Trace]:
        """One for each of SIZES, or none if there are problems."""
        earlier = self._trace(graph, SIZES[0], first_sample=1)
        if graph == "train":
            for slot in earlier.changed:
                slot.changes = True
        before, generators = self._caller.python_state(), python_generators()
        first = self._trace(graph, SIZES[0])
        if not self._caller.announces and any(problem.text == READS_VALUES for problem in first.problems):
            # Only now, since libraries then also give up shortcuts that do not depend on the data.
            self._caller.announces = True
            self.problems += [problem for problem in earlier.problems if problem not in first.problems]
            self.problems += self._state_problems(graph, earlier, first)
            return self.traces(graph)
        problems = [*earlier.problems, *first.problems, *self._state_problems(graph, earlier, first)]
        after = self._caller.python_state()
        problems += [Problem(_COUNTER, Place(name)) for name, x in after.items() if before.get(name, x) != x]
        if python_generators() != generators:
            batch = self._task.batch(SIZES[0])
            problems.append(
                Problem(_PYTHON_RANDOMNESS, place_of_python_draw(lambda: results.run(self._task, graph, batch)))
            )
        if not problems and _first_difference(earlier, first) is not None:  # The first call may have filled a cache.
            place = _first_difference(first, self._trace(graph, SIZES[0], first_sample=1))
            problems += [] if place is None else [Problem(_UNREPEATABLE, place)]
        if problems:
            live = sorted(ancestors(first.roots.values()), key=lambda node: node.serial)
            self.problems += [*problems, *(Problem(node.keys["why"], node.place) for node in live if _is_lost(node))]
            return []
        traces = [first, *(self._trace(graph, samples) for samples in SIZES[1:])]
        self.problems += [problem for trace in traces for problem in trace.problems]
        slices = zip(*(trace.findings.cut_slices for trace in traces[-2:]), strict=False)
        self.problems += [Problem(_CUT_SLICE, a[1]) for a, b in slices if a[0] != b[0] and a[1] == b[1]]
        return traces

    def larger_traces(self, graph: str) -> list[Trace]:
        """opt_einsum chooses the order of a contraction by the sizes, and settles on one as the batch grows."""
        traces = [self._trace(graph, samples) for samples in LARGER_SIZES]
        self.problems += [problem for trace in traces for problem in trace.problems]
        return traces

    def _trace(self, graph: str, samples: int, first_sample: int = 0) -> Trace:
        try:
            return self._caller.trace(graph, samples, first_sample)
        except TuttiError:
            raise
        except Exception as error:
            what = "metrics" if graph == "metrics" else "the loss" if self._task.graphs[graph] else "the model"
            mode = "training" if graph == "train" else "evaluation"
            text = (
                f"{what} fails in {mode} mode on a batch of {samples} samples on the CPU: {type(error).__name__}: "
                f"{error}"
            )
            raise CaptureError(text) from error

    def _state_problems(self, graph: str, earlier: Trace, later: Trace) -> Iterator[Problem]:
        yield from (Problem(_FIRST_CALL, Place(name)) for name in self._state.new_names())
        for slot in self._state.slots:
            if (slot in earlier.changed) != (slot in later.changed):
                yield Problem(_FIRST_CALL, Place(slot.name))
            elif slot in later.changed and graph != "train":
                yield Problem(_IN_EVALUATION, Place(slot.name))
        lasting = {id(leaf) for leaf in earlier.leaves} - {
            id(slot.tensor) for slot in self._state.slots if slot.is_parameter
        }
        yield from (Problem(_FOREIGN.format(list(leaf.shape))) for leaf in later.leaves if id(leaf) in lasting)
        for (before, _), (state, node) in zip(*(t.findings.generator_states for t in (earlier, later)), strict=False):
            if state == before:
                yield Problem(_SEEDED, node.place)


def _is_lost(node: Node) -> bool:
    return node.op == "unsupported" and (node.origin != Origin.NOTHING or node.value is None)


def _first_difference(a: Trace, b: Trace) -> Place | None:
    if list(a.roots) != list(b.roots):
        return Place()
    differing = [(x, y) for x, y in zip(a.roots.values(), b.roots.values(), strict=True) if x.signature != y.signature]
    place = None
    while differing:
        x, y = differing[0]
        place = y.place if y.place.file or place is None else place
        differing = [pair for pair in zip(x.inputs, y.inputs, strict=False) if pair[0].signature != pair[1].signature]
    return place

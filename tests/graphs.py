"""Building small graphs for tests."""

from anyshape import builder as b
from anyshape.analysis.state import StatePair, share_state
from anyshape.dtypes import DType
from anyshape.ir import Value


def trace(function, *inputs, **dims):
    """The graph of `function`, whose inputs are written like "float32[n,3]"."""
    specs = []
    for i, text in enumerate(inputs):
        dtype, extents = text.rstrip("]").split("[")
        shape = [int(n) if n.isdigit() else n for n in extents.split(",") if n]
        specs.append(b.InputSpec(f"arg{i}", DType.of(dtype), shape))
    with b.Builder():
        results = function(*b.declare_inputs(specs, b.ImportOptions(dims=dims)))
        results = [results] if isinstance(results, Value) else results
        return b.finish([(f"out{i}", value) for i, value in enumerate(results)])


def declare_state(graph, state):
    """The graph with the pairs of `state=`."""
    return share_state({"": graph}, [StatePair(*pair, [""], [""]) for pair in state.items()])[""]

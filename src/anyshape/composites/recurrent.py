"""Recurrent layers, one direction at a time.

A sequence is `[steps, batch, features]`, a state is `[batch, hidden]`, and a weight has one row for each gate unit.
The input's share of every gate is one matmul before the loop, so a step is one small matmul and a pointwise kernel.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from anyshape import builder as b
from anyshape import dims
from anyshape.dims import Dim
from anyshape.ir import Value

Activation = Callable[[Value], Value]


@dataclass(frozen=True)
class Layer:
    """What every kind of cell takes. Past its entry in `lengths`, a row keeps its state and gives zeros."""

    input_weights: Value
    hidden_weights: Value
    input_bias: Value | None = None
    hidden_bias: Value | None = None
    reverse: bool = False
    lengths: Value | None = None


def _linear(x: Value, weights: Value, *biases: Value | None) -> Value:
    y = b.matmul(x, b.transpose(weights, (1, 0)))
    given = [bias for bias in biases if bias is not None]
    for bias in given:
        b.require(dims.eq(bias.size, y.shape[-1]), "has ", bias.size, " biases for ", y.shape[-1], " gate units")
    return y + sum(given[1:], given[0]) if given else y


def _gates(x: Value, order: str, hidden: Dim, axis: int = -1) -> dict[str, Value]:
    return dict(zip(order, b.split(x, axis, [hidden] * len(order)), strict=True))


def _run(layer: Layer, inputs: Value, initial: Sequence[Value], cell: Callable[..., Sequence[Value]]) -> list[Value]:
    """The first state after every step, and then each final state."""
    steps, batch, units = inputs.shape
    for state in initial:
        b.require(dims.eq(state.shape[0], batch), "has a state of ", state.shape[0], " rows for a batch of ", batch)
    rows = layer.hidden_weights.shape[0]
    b.require(dims.eq(rows, units), "has ", rows, " rows of hidden weights for ", units, " gate units")
    lengths = None
    if layer.lengths is not None:
        lengths = b.reshape(b.checked_index(layer.lengths, steps + 1, negative=False), (batch, 1))

    def step(i: Dim, *states: Value) -> list[Value]:
        t = steps - 1 - i if layer.reverse else i
        with b.trusted():
            row = b.reshape(b.narrow(inputs, 0, t, 1), (batch, units))
        following = cell(row, *states)
        if lengths is None:
            return [*following, following[0]]
        live = lengths > t
        return [*(b.where(live, *pair) for pair in zip(following, states, strict=True)), b.where(live, following[0], 0)]

    if b.prove(dims.eq(steps, 1)):
        *final, y = step(dims.ZERO, *initial)
        return [y[None], *final]
    # Tracing a step here states its requirements once, so that the loop repeats no guard and widens no extent.
    with b.current().region() as probe:
        cell(b.full((batch, units), 0, inputs.dtype), *initial)
    for requirement in probe.guarded[len(b.current().scope.guarded) :]:
        b.current().guard(requirement)
    *final, ys = b.for_loop(steps, initial, step, stacked=1)
    return [b.flip(ys, 0) if layer.reverse else ys, *final]


def rnn(x: Value, layer: Layer, h: Value, activation: Activation = b.tanh) -> list[Value]:
    """An Elman network. Gives every hidden state, and the last."""
    b.require(dims.eq(h.shape[1], layer.hidden_weights.shape[0]), "has a state of ", h.shape[1], " units")
    inputs = _linear(x, layer.input_weights, layer.input_bias, layer.hidden_bias)
    return _run(layer, inputs, [h], lambda row, h: [activation(_linear(h, layer.hidden_weights) + row)])


def gru(
    x: Value,
    layer: Layer,
    h: Value,
    *,
    order: str,
    linear_before_reset: bool,
    activations: Sequence[Activation] = (b.sigmoid, b.tanh),
) -> list[Value]:
    """Gives every hidden state, and the last. `order` is "zrn" in ONNX and "rzn" in PyTorch."""
    gate, squash = activations
    hidden = h.shape[1]
    weights = layer.hidden_weights
    inputs = _linear(x, layer.input_weights, layer.input_bias, None if linear_before_reset else layer.hidden_bias)

    def cell(row: Value, h: Value) -> list[Value]:
        given = _gates(row, order, hidden)
        if linear_before_reset:
            own = _gates(_linear(h, weights, layer.hidden_bias), order, hidden)
            candidate = gate(given["r"] + own["r"]) * own["n"]
        else:
            gating, rest = b.split(weights, 0, [2 * hidden, hidden])
            own = _gates(_linear(h, gating), order[:2], hidden)
            candidate = _linear(gate(given["r"] + own["r"]) * h, rest)
        update = gate(given["z"] + own["z"])
        return [(1 - update) * squash(candidate + given["n"]) + update * h]

    return _run(layer, inputs, [h], cell)


def lstm(
    x: Value,
    layer: Layer,
    h: Value,
    c: Value,
    *,
    order: str,
    activations: Sequence[Activation] = (b.sigmoid, b.tanh, b.tanh),
    peepholes: Value | None = None,
    coupled: bool = False,
    projection: Value | None = None,
) -> list[Value]:
    """Gives every hidden state, the last, and the last cell state. `order` is "iofg" in ONNX and "ifgo" in PyTorch.

    `peepholes` are in the order "iof". When `coupled`, the forget gate is one minus the input gate.
    """
    gate, squash, emit = activations
    hidden = c.shape[1]
    width = hidden if projection is None else projection.shape[0]
    b.require(dims.eq(h.shape[1], width), "has a state of ", h.shape[1], " units, not ", width)
    peeps = {} if peepholes is None else _gates(peepholes, "iof", hidden)
    inputs = _linear(x, layer.input_weights, layer.input_bias, layer.hidden_bias)

    def cell(row: Value, h: Value, c: Value) -> list[Value]:
        gates = _gates(_linear(h, layer.hidden_weights) + row, order, hidden)

        def opened(name: str, c: Value) -> Value:
            return gate(gates[name] + peeps[name] * c if peeps else gates[name])

        admit = opened("i", c)
        c = (1 - admit if coupled else opened("f", c)) * c + admit * squash(gates["g"])
        h = opened("o", c) * emit(c)
        return [h if projection is None else _linear(h, projection), c]

    return _run(layer, inputs, [h, c], cell)

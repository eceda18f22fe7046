"""RNN, GRU and LSTM."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from anyshape import builder as b
from anyshape import dims
from anyshape.composites import activations as functions
from anyshape.composites import recurrent
from anyshape.composites.recurrent import Activation, Layer
from anyshape.frontends.onnx.registry import operator, with_attributes
from anyshape.ir import Value

_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}

# Each function, with the defaults of the parameters that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (functions.relu, ()),
    "tanh": (b.tanh, ()),
    "sigmoid": (b.sigmoid, ()),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "leakyrelu": (functions.leaky_relu, (0.01,)),
    "thresholdedrelu": (lambda x, alpha: b.where(x > alpha, x, 0), (1.0,)),
    "scaledtanh": (lambda x, alpha, beta: b.tanh(x * beta) * alpha, (1.0, 1.0)),
    "hardsigmoid": (functions.hard_sigmoid, (0.2, 0.5)),
    "elu": (functions.elu, (1.0,)),
    "softsign": (functions.softsign, ()),
    "softplus": (functions.softplus, ()),
}


@dataclass(frozen=True, kw_only=True)
class _Common:
    """The attributes that all three operators have."""

    activation_alpha: Sequence[float] = ()
    activation_beta: Sequence[float] = ()
    activations: Sequence[str] = ()
    clip: float | None = None
    direction: str = "forward"
    hidden_size: int | None = None
    layout: int = 0
    output_sequence: int = 0

    def functions(self, defaults: Sequence[str], directions: int) -> Iterator[list[Activation]]:
        """The activations of each direction. Parameters are listed only for the functions that take them."""
        names = list(self.activations) or list(defaults) * directions
        if len(names) < len(defaults) * directions:
            raise b.reject(f"names {len(names)} activations, and needs {len(defaults) * directions}")
        supplies = iter(self.activation_alpha), iter(self.activation_beta)

        def activation(name: str, clipped: bool) -> Activation:
            if name.lower() not in _ACTIVATIONS:
                raise b.reject(f"names the unknown activation {name!r}")
            function, fallbacks = _ACTIVATIONS[name.lower()]
            parameters = list(map(next, supplies, fallbacks))
            limit = self.clip if clipped else None
            return lambda x: function(x if limit is None else b.clamp(x, -limit, limit), *parameters)

        # Only gates are clipped: an LSTM's third function applies to its cell state.
        for start in range(0, len(defaults) * directions, len(defaults)):
            yield [activation(names[start + i], i < 2) for i in range(len(defaults))]


def _layers(
    run: Callable[..., list[Value]],
    defaults: Sequence[str],
    attributes: Mapping[str, Any],
    operands: tuple[Value, Value, Value, Value | None, Value | None],
    initial: Sequence[Value | None],
    **per_direction: Value | None,
) -> list[Value]:
    """Run each direction in the arithmetic type, and arrange the results as ONNX does."""
    x, w, r, bias, lengths = operands
    common = with_attributes(_Common, attributes)()
    if common.direction not in _REVERSED:
        raise b.reject(f"runs in the unknown direction {common.direction!r}")
    for operand, rank in (*((v, 3) for v in (x, w, r, *initial)), *((v, 2) for v in (bias, *per_direction.values()))):
        if operand is not None and (operand.rank, operand.dtype) != (rank, x.dtype):
            raise b.reject(f"is given {operand.type} where it needs {x.dtype} of rank {rank}")
    directions, dtype, wide = _REVERSED[common.direction], x.dtype, x.dtype.arithmetic
    if common.hidden_size is not None:
        b.require(
            dims.eq(r.shape[2], common.hidden_size), f"has {common.hidden_size} units and weights for ", r.shape[2]
        )

    def time_major(v: Value) -> Value:
        return b.swapaxes(v, 0, 1) if common.layout else v

    def part(v: Value, index: int) -> Value:
        b.require(dims.eq(v.shape[0], len(directions)), f"runs in {len(directions)} directions, not ", v.shape[0])
        return b.cast(v[index], wide)

    x = b.cast(time_major(x), wide)
    results = []
    for i, (reverse, chosen) in enumerate(zip(directions, common.functions(defaults, len(directions)), strict=True)):
        biases = [None, None] if bias is None else b.split(part(bias, i), 0, [w.shape[1]] * 2)
        layer = Layer(part(w, i), part(r, i), biases[0], biases[1], reverse, lengths)
        states = [b.full((x.shape[1], r.shape[2]), 0, wide) if s is None else part(time_major(s), i) for s in initial]
        extras = {name: part(v, i) for name, v in per_direction.items() if v is not None}
        results.append(run(x, layer, *states, activations=chosen, **extras))
    ys, *final = zip(*results, strict=True)
    y, states = b.stack(ys, 1), [b.stack(state, 0) for state in final]
    if lengths is not None:
        states = [b.where(b.reshape(lengths, (x.shape[1], 1)) > 0, state, 0) for state in states]
    return [b.cast(v, dtype) for v in (b.moveaxis(y, 2, 0) if common.layout else y, *map(time_major, states))]


@operator("RNN")
def rnn(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    **common: Any,
) -> list[Value]:
    def run(x: Value, layer: Layer, h: Value, activations: Sequence[Activation]) -> list[Value]:
        return recurrent.rnn(x, layer, h, *activations)

    return _layers(run, ["Tanh"], common, (x, w, r, bias, lengths), [h])


@operator("GRU")
def gru(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **common: Any,
) -> list[Value]:
    run = functools.partial(recurrent.gru, order="zrn", linear_before_reset=bool(linear_before_reset))
    return _layers(run, ["Sigmoid", "Tanh"], common, (x, w, r, bias, lengths), [h])


@operator("LSTM")
def lstm(
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    h: Value | None = None,
    c: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **common: Any,
) -> list[Value]:
    run = functools.partial(recurrent.lstm, order="iofg", coupled=bool(input_forget))
    defaults = ["Sigmoid", "Tanh", "Tanh"]
    return _layers(run, defaults, common, (x, w, r, bias, lengths), [h, c], peepholes=peepholes)

"""ONNX Runtime's mixtures of experts, with float or quantised weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from anyshape import builder as b
from anyshape import dims
from anyshape.composites import activations, experts
from anyshape.composites.block_quantized import unpack_bits
from anyshape.composites.normalization import softmax
from anyshape.dims import Dim
from anyshape.dtypes import F32, U8
from anyshape.frontends.onnx.operands import refuse, require_ranks
from anyshape.frontends.onnx.registry import MICROSOFT, operator, with_attributes
from anyshape.ir import Value

_Layer: TypeAlias = Callable[[Dim, Value], Value]
_MOST_BLOCK = 128  # for weights with one scale to a row
_ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "identity": lambda x: x,
    "relu": activations.relu,
    "relu2": lambda x: activations.relu(x) * activations.relu(x),
    "gelu": lambda x: activations.gelu(x, approximate=True),
    "geglu": lambda x: activations.gelu(x, approximate=True),
    "silu": activations.silu,
    "swiglu": activations.silu,
}


@dataclass(frozen=True, kw_only=True)
class _Mixture:
    """The attributes that both operators have."""

    k: int = 1
    activation_type: str = "relu"
    activation_alpha: float = 1.0
    activation_beta: float = 0.0
    swiglu_fusion: int = 0
    swiglu_limit: float = math.inf
    swiglu_limit_after_activation: int = 0
    normalize_routing_weights: int = 0
    use_sparse_mixer: int = 0

    def choices(self, x: Value, logits: Value, count: Dim) -> Value:
        """`[tokens, k]`. Of experts that tie, the last is chosen, as in ONNX Runtime."""
        refuse(use_sparse_mixer=self.use_sparse_mixer)
        require_ranks((2, 3), x)
        b.require(dims.dim(self.k >= 1) & (count >= self.k), f"chooses {self.k} of ", count, " experts")
        logits = b.reshape(logits, (dims.product(x.shape[:-1]), count))
        return count - 1 - b.argsort(b.flip(logits, 1), 1, descending=True, count=self.k)

    def _hidden(self, first: Value, third: Value | None) -> Value:
        if self.activation_type not in _ACTIVATIONS:
            raise b.reject(f"has the unknown activation_type {self.activation_type!r}")
        if third is None and self.activation_type in ("swiglu", "geglu"):
            half = first.shape[1] // 2
            first, third = (
                b.split(first, 1, [half, half]) if self.swiglu_fusion == 2 else (first[:, ::2], first[:, 1::2])
            )
        if self.activation_type != "swiglu" or third is None:
            y = _ACTIVATIONS[self.activation_type](first)
            return y if third is None else y * third
        limit, alpha = self.swiglu_limit, self.activation_alpha
        if self.swiglu_limit_after_activation:
            gate = b.minimum(activations.silu(first, alpha), limit)
        else:
            gate = activations.silu(b.minimum(first, limit), alpha)
        return gate * (b.clamp(third, -limit, limit) + self.activation_beta)

    def mix(self, x: Value, choices: Value, shares: Value, count: Dim, layers: list[_Layer]) -> Value:
        """`layers` are fc1, fc2 and perhaps fc3."""

        def expert(index: Dim, rows: Value) -> Value:
            third = layers[2](index, rows) if len(layers) > 2 else None
            return layers[1](index, self._hidden(layers[0](index, rows), third))

        rows = b.cast(b.flatten(x, 0, -1), F32)
        y = b.reduce("add", experts.by_choice(rows, choices, count, x.shape[-1], expert) * shares[..., None], 1)
        return b.cast(b.reshape(y, x.shape), x.dtype)


def _chosen(scores: Value, choices: Value, count: Dim) -> Value:
    return b.take_along(b.reshape(b.cast(scores, F32), (choices.shape[0], count)), choices, 1, checked=False)


def _with_bias(product: _Layer, bias: Value | None) -> _Layer:
    return product if bias is None else lambda index, rows: product(index, rows) + b.cast(bias[index], F32)


def _float_layer(weights: Value, bias: Value | None) -> _Layer:
    require_ranks((3,), weights)
    matrices = b.swapaxes(b.cast(weights, F32), 1, 2)
    return _with_bias(lambda index, rows: experts.matmul(rows, matrices, index), bias)


@operator("MoE", domain=MICROSOFT)
def mixture_of_experts(
    x: Value,
    logits: Value,
    weights1: Value,
    bias1: Value | None,
    weights2: Value,
    bias2: Value | None = None,
    weights3: Value | None = None,
    bias3: Value | None = None,
    **attributes: Any,
) -> Value:
    parts = (weights1, bias1), (weights2, bias2), (weights3, bias3)
    layers = [_float_layer(weights, bias) for weights, bias in parts if weights is not None]
    mixture, count = with_attributes(_Mixture, attributes)(), weights1.shape[0]
    choices = mixture.choices(x, logits, count)
    if mixture.normalize_routing_weights:
        shares = softmax(_chosen(logits, choices, count))
    else:
        shares = _chosen(softmax(b.cast(logits, F32)), choices, count)
    return mixture.mix(x, choices, shares, count, layers)


def _quantized_layer(
    weights: Value, scales: Value | None, bias: Value | None, zero_points: Value | None, bits: int, block_size: int
) -> _Layer:
    """The weights are `[experts, N, K * bits / 8]`, and the scales `[experts, N]` or `[experts, N, blocks]`."""
    refuse(**{f"weights of {bits} bits": bits not in (2, 4, 8)})
    if scales is None or weights.dtype is not U8 or weights.rank != 3 or scales.rank not in (2, 3):
        raise b.reject(f"needs bytes and their scales for each expert, and has {weights.type} and {scales}")
    count, columns, row_bytes = weights.shape
    depth = int(row_bytes) * 8 // bits
    block = block_size if block_size > 0 and scales.rank == 3 else math.gcd(depth, _MOST_BLOCK)
    if depth % block or block * bits % 8:
        raise b.reject(f"cuts rows of {depth} weights into blocks of {block}")
    shape = count, columns, depth // block
    if zero_points is None:
        zero_points = b.constant(1 << (bits - 1), F32)
    else:
        require_ranks((scales.rank,), zero_points)
        zero_points = b.narrow(unpack_bits(zero_points, bits), -1, 0, scales.shape[-1])
    scales, zero_points = (
        b.broadcast_to(b.cast(p[..., None] if p.rank == 2 else p, F32), shape) for p in (scales, zero_points)
    )
    blocks = b.reshape(weights, (*shape, block * bits // 8))
    return _with_bias(lambda index, rows: experts.block_matmul(rows, blocks, scales, zero_points, bits, index), bias)


@operator("QMoE", domain=MICROSOFT)
def quantized_mixture_of_experts(
    x: Value,
    logits: Value,
    weights1: Value,
    scales1: Value | None,
    bias1: Value | None,
    weights2: Value,
    scales2: Value | None = None,
    bias2: Value | None = None,
    weights3: Value | None = None,
    scales3: Value | None = None,
    bias3: Value | None = None,
    zero_points1: Value | None = None,
    zero_points2: Value | None = None,
    zero_points3: Value | None = None,
    router_weights: Value | None = None,
    *float_scales: Value | None,
    expert_weight_bits: int = 4,
    fc1_expert_weight_bits: int = 0,
    fc2_expert_weight_bits: int = 0,
    fc3_expert_weight_bits: int = 0,
    block_size: int = 0,
    quant_type: str = "int",
    weights_prepacked: int = -1,
    accuracy_level: int = 0,
    **attributes: Any,
) -> Value:
    """Without `router_weights`, the chosen experts' shares always add up to 1, as on ONNX Runtime's CPU."""
    refuse(**{f"the quant_type {quant_type!r}": quant_type != "int", "a GPU's layout": weights_prepacked == 1})
    parts = [
        (weights1, scales1, bias1, zero_points1, fc1_expert_weight_bits),
        (weights2, scales2, bias2, zero_points2, fc2_expert_weight_bits),
        (weights3, scales3, bias3, zero_points3, fc3_expert_weight_bits),
    ]
    layers = [
        _quantized_layer(weights, scales, bias, zero_points, bits or expert_weight_bits, block_size)
        for weights, scales, bias, zero_points, bits in parts
        if weights is not None
    ]
    mixture, count = with_attributes(_Mixture, attributes)(), weights1.shape[0]
    choices = mixture.choices(x, logits, count)
    shares = (
        softmax(_chosen(logits, choices, count)) if router_weights is None else _chosen(router_weights, choices, count)
    )
    if router_weights is not None and mixture.normalize_routing_weights:
        total = b.reduce("add", shares, 1, keepdims=True)
        shares = b.where(b.equal(total, 0), 0, shares / total)
    return mixture.mix(x, choices, shares, count, layers)

"""Random numbers. They have PyTorch's distributions, but do not follow its generator or its seed."""

from __future__ import annotations

import math
from collections.abc import Sequence

from anyshape import builder as b
from anyshape.composites import random
from anyshape.dims import DimLike
from anyshape.dtypes import BOOL, F32, F64, I64, U64, DType
from anyshape.frontends.aten.promotion import Operand, Scalar, convert
from anyshape.frontends.aten.registry import rule
from anyshape.ir import Value

Size = Sequence[DimLike]

rule("rand")(lambda size, dtype=F32: random.uniform(size, dtype))
rule("randn")(lambda size, dtype=F32: random.normal(size, dtype))
rule("rand_like")(lambda x, dtype=None: random.uniform(x.shape, dtype or x.dtype))
rule("randn_like")(lambda x, dtype=None: random.normal(x.shape, dtype or x.dtype))
rule("uniform")(lambda x, low=0.0, high=1.0: random.uniform(x.shape, x.dtype, low, high))
rule("normal_functional")(lambda x, mean=0.0, std=1.0: random.normal(x.shape, x.dtype, mean, std))
rule("prims::normal")(lambda size, mean, std, dtype, requires_grad=False: random.normal(size, dtype, mean, std))
rule("randperm")(lambda n, dtype=I64: b.cast(b.argsort(random.uniform([n], F64), 0), dtype))


@rule("randint.low", "randint.low_out")
def randint(low: Scalar, high: Scalar, size: Size, dtype: DType = I64) -> Value:
    start = convert(low, I64)
    return b.cast(b.cast(random.bits(size) % b.cast(convert(high, I64) - start, U64), I64) + start, dtype)


rule("randint.default", "randint.out")(lambda high, size, dtype=I64: randint(0, high, size, dtype))
rule("randint_like.default")(lambda x, high, dtype=None: randint(0, high, x.shape, dtype or x.dtype))
rule("randint_like.low_dtype")(lambda x, low, high, dtype=None: randint(low, high, x.shape, dtype or x.dtype))


@rule("bernoulli")
def bernoulli(x: Value, probability: Operand | None = None) -> Value:
    chance = b.broadcast_to(convert(x if probability is None else probability, F32), x.shape)
    return b.cast(random.bernoulli(chance), x.dtype)


@rule("native_dropout")
def native_dropout(x: Value, p: float, train: bool | None = True) -> tuple[Value, Value]:
    if train is False or p == 0:
        return x, b.full(x.shape, True, BOOL)
    kept = random.bernoulli(b.full(x.shape, 1 - p, F32))
    return x * b.cast(kept, x.dtype) * (1 / (1 - p) if p < 1 else 0), kept


@rule("dropout")
def dropout(x: Value, p: float, train: bool) -> Value:
    return native_dropout(x, p, train)[0]


@rule("rrelu_with_noise_functional")
def random_relu(
    x: Value, noise: Value, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False
) -> tuple[Value, Value]:
    slope = random.uniform(x.shape, x.dtype, lower, upper) if training else b.tensor((lower + upper) / 2, x.dtype)
    factor = b.where(x <= 0, slope, 1)
    return x * factor, factor if training else noise


@rule("multinomial")
def multinomial(weights: Value, count: DimLike, replacement: bool = False) -> Value:
    logits = b.log(b.cast(weights, F32))
    if replacement:
        return random.categorical(logits, count)
    # With Gumbel noise added, the order of the logits is that of successive draws.
    noise = -b.log(-b.log(random.uniform(logits.shape, F32)))
    return b.argsort(b.where(b.equal(logits, -math.inf), logits, logits + noise), -1, True, count)

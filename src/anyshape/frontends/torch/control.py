"""PyTorch's higher-order operators."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from anyshape import builder as b
from anyshape import dims
from anyshape.dims import Dim
from anyshape.dtypes import BOOL
from anyshape.frontends import aten
from anyshape.ir import Value


@dataclass(frozen=True)
class Subgraph:
    build: Callable[..., list[Any]]
    result_count: int

    def __call__(self, *arguments: Any) -> list[Any]:
        return self.build(*arguments)


def _carried(results: Sequence[Any]) -> list[Any]:
    return [x if isinstance(x, Value) else aten.as_dim(x) for x in results]


def _cond(predicate: Any, then: Subgraph, otherwise: Subgraph, operands: Sequence[Any]) -> list[Any]:
    if isinstance(predicate, Value):
        predicate = b.cast(predicate, BOOL)
    return b.cond(aten.as_dim(predicate), lambda: _carried(then(*operands)), lambda: _carried(otherwise(*operands)))


def _while_loop(proceed: Subgraph, body: Subgraph, initial: Sequence[Any], others: Sequence[Any]) -> list[Any]:
    return b.while_loop(
        _carried(initial),
        lambda *state: aten.as_dim(proceed(*state, *others)[0]),
        lambda *state: _carried(body(*state, *others)),
    )


def _scan(body: Subgraph, initial: Sequence[Any], rows: Sequence[Value], others: Sequence[Any]) -> list[Any]:
    count = rows[0].shape[0]
    for x in rows:
        b.require(dims.eq(x.shape[0], count), "steps through ", count, " rows and ", x.shape[0], " rows together")

    def step(i: Dim, *state: Any) -> list[Any]:
        return _carried(body(*state, *(x[i] for x in rows), *others))

    return b.for_loop(count, _carried(initial), step, body.result_count - len(initial))


def _associative_scan(combine: Subgraph, rows: Sequence[Value], others: Sequence[Any]) -> list[Value]:
    step = Subgraph(lambda *pair: combine(*pair, *others) * 2, 2 * len(rows))
    later = _scan(step, [x[0] for x in rows], [x[1:] for x in rows], ())[len(rows) :]
    return [b.concat([x[:1], rest], 0) for x, rest in zip(rows, later, strict=True)]


HIGHER_ORDER: dict[str, Callable[..., Any]] = {
    "cond": _cond,
    "while_loop": _while_loop,
    "scan": _scan,
    "map_impl": lambda body, rows, others: _scan(body, [], rows, others),
    "associative_scan": _associative_scan,
    "invoke_subgraph": lambda body, identifier, *operands: body(*operands),
    "wrap_with_set_grad_enabled": lambda enabled, body, *operands: body(*operands),
    # Decomposition has already turned any autocast that is enabled into casts.
    "wrap_with_autocast": lambda device, dtype, enabled, cached, body, *operands: body(*operands),
}

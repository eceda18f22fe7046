"""Factorisations and solvers for batches of small matrices, as loops of whole-matrix steps.

The `_ex` operators also give LAPACK's `info`: for each matrix 0, or the place, from 1, of the first bad pivot.
A result given as None serves only the backward pass.
"""

from __future__ import annotations

from anyshape import builder as b
from anyshape import dims
from anyshape.dims import Dim
from anyshape.dtypes import I32, I64
from anyshape.frontends.aten.promotion import need_float
from anyshape.frontends.aten.registry import rule
from anyshape.frontends.aten.scalars import require_all
from anyshape.frontends.aten.views import diagonal
from anyshape.ir import Value


def _transposed(a: Value) -> Value:
    return b.swapaxes(a, -1, -2)


def _row(a: Value, k: Dim) -> Value:
    return b.narrow(a, -2, k, 1)


def _column(a: Value, k: Dim) -> Value:
    return b.narrow(a, -1, k, 1)


def _grid(a: Value) -> tuple[Value, Value]:
    return b.iota(a.shape[-2], 0, 2), b.iota(a.shape[-1], 1, 2)


def _order(a: Value) -> Dim:
    b.require(dims.eq(*a.shape[-2:]), "needs square matrices and is given ", a.shape[-2], " by ", a.shape[-1])
    return a.shape[-1]


def _first(bad: Value) -> Value:
    places = b.reduce("min", b.where(bad, b.iota(bad.shape[-1]) + 1, dims.MAX_EXTENT), -1)
    return b.cast(b.where(places >= dims.MAX_EXTENT, 0, places), I32)


def _exchanged(a: Value, k: Dim, other: Value) -> Value:
    """Each matrix with row k exchanged for its row `other`, which is `[..., 1, 1]`."""
    rows, _ = _grid(a)
    source = b.where(b.equal(rows, k), other, b.where(b.equal(rows, other), k, rows))
    return b.take_along(a, b.broadcast_to(source, a.shape), -2, checked=False)


@rule("linalg_lu_factor_ex")
def lu_factor(a: Value, pivot: bool = True, check_errors: bool = False) -> tuple[Value, Value, Value]:
    """Gaussian elimination with partial pivoting: L and U in one matrix, and the row exchanges, counted from 1."""
    rows, columns = _grid(a)

    def eliminate(k: Dim, lu: Value) -> list[Value]:
        chosen = b.arg_reduce("max", b.where(rows >= k, b.absolute(_column(lu, k)), -1), -2, keepdims=True)
        lu = _exchanged(lu, k, chosen)
        head = _column(_row(lu, k), k)
        factors = _column(lu, k) / b.where(b.equal(head, 0), 1, head)
        below = b.where(b.equal(columns, k), factors, b.where(columns > k, lu - factors * _row(lu, k), lu))
        return [b.where(rows > k, below, lu), b.squeeze(chosen, (-2, -1))]

    if not pivot:
        raise b.reject("factorises without pivoting, which PyTorch does not do on the CPU")
    steps = dims.minimum(*a.shape[-2:])
    if steps == 0:
        return a, b.full((*a.shape[:-2], 0), 0, I32), b.full(a.shape[:-2], 0, I32)
    lu, exchanges = b.for_loop(steps, [need_float(a)], eliminate, stacked=1)
    info = _checked(_first(b.equal(diagonal(lu, 0, -2, -1), 0)), check_errors)
    return lu, b.cast(b.moveaxis(exchanges, 0, -1) + 1, I32), info


@rule("linalg_solve_triangular")
def solve_triangular(a: Value, rhs: Value, upper: bool, left: bool = True, unitriangular: bool = False) -> Value:
    if not left:
        return _transposed(solve_triangular(_transposed(a), _transposed(rhs), not upper, True, unitriangular))
    n, (rows, _) = _order(a), _grid(a)
    b.require(dims.eq(rhs.shape[-2], n), "solves ", n, " equations for ", rhs.shape[-2], " right-hand sides")

    def substitute(i: Dim, x: Value) -> list[Value]:
        k = n - 1 - i if upper else i
        solved = _row(x, k) if unitriangular else _row(x, k) / _column(_row(a, k), k)
        pending = b.where(rows < k if upper else rows > k, x - _column(a, k) * solved, x)
        return [b.where(b.equal(rows, k), solved, pending)]

    start = b.broadcast_to(rhs, b.broadcast_shapes(a.shape[:-2], rhs.shape[:-2]) + rhs.shape[-2:])
    return b.for_loop(n, [start], substitute)[0]


@rule("linalg_lu_solve")
def lu_solve(lu: Value, pivots: Value, rhs: Value, left: bool = True, adjoint: bool = False) -> Value:
    if not left:
        return _transposed(lu_solve(lu, pivots, _transposed(rhs), True, not adjoint))
    n = _order(lu)

    def exchange(i: Dim, x: Value) -> list[Value]:
        k = n - 1 - i if adjoint else i
        return [_exchanged(x, k, b.unsqueeze(b.cast(pivots[..., k], I64) - 1, (-2, -1)))]

    rhs = b.broadcast_to(rhs, b.broadcast_shapes(lu.shape[:-2], rhs.shape[:-2]) + rhs.shape[-2:])
    if adjoint:
        x = solve_triangular(_transposed(lu), solve_triangular(_transposed(lu), rhs, False), True, True, True)
        return b.for_loop(n, [x], exchange)[0]
    return solve_triangular(lu, solve_triangular(lu, b.for_loop(n, [rhs], exchange)[0], False, True, True), True)


@rule("_linalg_solve_ex")
def solve(a: Value, rhs: Value, left: bool = True, check_errors: bool = False) -> tuple[Value | None, ...]:
    lu, pivots, info = lu_factor(a, True, check_errors)
    if rhs.rank == 1 or (rhs.rank == a.rank - 1 and all(map(b.prove, map(dims.eq, rhs.shape, a.shape)))):
        return b.squeeze(lu_solve(lu, pivots, b.unsqueeze(rhs, -1)), -1), None, None, info
    if rhs.rank == a.rank - 1:
        b.require(dims.any_of(map(dims.ne, rhs.shape, a.shape)), "was traced for matrices, and is given vectors")
    return lu_solve(lu, pivots, rhs, left), None, None, info


def _identity(like: Value) -> Value:
    return b.cast(b.equal(*_grid(like)), like.dtype)


@rule("linalg_inv_ex")
def inverse(a: Value, check_errors: bool = False) -> tuple[Value, Value]:
    lu, pivots, info = lu_factor(a, True, check_errors)
    return lu_solve(lu, pivots, _identity(a)), info


def _signed_pivots(a: Value) -> Value:
    """Numbers whose product is the determinant."""
    lu, pivots, _ = lu_factor(a)
    heads = diagonal(lu, 0, -2, -1)
    return b.where(b.equal(b.cast(pivots, I64), b.iota(_order(a)) + 1), heads, -heads)


@rule("_linalg_det")
def determinant(a: Value) -> tuple[Value | None, ...]:
    return b.reduce("mul", _signed_pivots(a), -1), None, None


@rule("_linalg_slogdet")
def log_determinant(a: Value) -> tuple[Value | None, ...]:
    factors = _signed_pivots(a)
    return b.reduce("mul", b.sign(factors), -1), b.reduce("add", b.log(b.absolute(factors)), -1), None, None


@rule("linalg_cholesky_ex")
def cholesky_with_info(a: Value, upper: bool = False, check_errors: bool = False) -> tuple[Value, Value]:
    rows, columns = _grid(a)

    def eliminate(k: Dim, rest: Value) -> list[Value]:
        column = _column(rest, k) / b.sqrt(_column(_row(rest, k), k))
        return [b.where(columns > k, rest - column * _transposed(column), b.where(columns < k, rest, column))]

    (lower,) = b.for_loop(_order(a), [need_float(_transposed(a) if upper else a)], eliminate)
    lower = b.where(rows >= columns, lower, 0)
    return _transposed(lower) if upper else lower, _checked(_first(~(diagonal(lower, 0, -2, -1) > 0)), check_errors)


rule("cholesky")(lambda a, upper=False: cholesky_with_info(a, upper, True)[0])


@rule("cholesky_solve")
def cholesky_solve(rhs: Value, factor: Value, upper: bool = False) -> Value:
    lower = _transposed(factor) if upper else factor
    return solve_triangular(_transposed(lower), solve_triangular(lower, rhs, False), True)


rule("cholesky_inverse")(lambda factor, upper=False: cholesky_solve(_identity(factor), factor, upper))


def _checked(info: Value, check: bool = True) -> Value:
    if check:
        require_all(b.equal(info, 0), "needs matrices that it can factorise: invertible, or positive definite")
    return info


@rule("_linalg_check_errors")
def check_errors(info: Value, caller: str, is_matrix: bool = False) -> None:
    _checked(info)

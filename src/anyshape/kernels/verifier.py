"""The rules that every Kernel keeps."""

from __future__ import annotations

from anyshape import prims
from anyshape.errors import InternalError
from anyshape.kernels.kernel import Kernel
from anyshape.kernels.printer import format_kernel
from anyshape.kernels.scalar import Apply, Tile


def _problem(kernel: Kernel, is_epilogue: bool) -> str | None:
    bound = {*kernel.parallel, *kernel.row}
    for e in kernel.expressions():
        if e.dtype is not e.dtype.arithmetic:
            return f"{e.dtype} is a storage type, and belongs only in loads and stores"
        if isinstance(e, Apply):
            operands = e.args[e.function == "select" :]
            if len({x.dtype for x in operands}) > 1 or operands[0].dtype.kind not in prims.FUNCTIONS[e.function].kinds:
                return f"{e.function} is applied to {[x.dtype for x in operands]}"
        if isinstance(e, Tile) and not is_epilogue:
            return "only an epilogue has a tile"
    if any(not sweep.axes <= set(kernel.parallel) for sweep in kernel.sweeps()):
        return "a sweep depends on an axis that is not parallel"
    for store in kernel.stores:
        if not store.value.axes | store.address.axes <= bound:
            return "a store uses an axis that the kernel does not have"
        if store.value.dtype is not store.buffer.dtype.arithmetic:
            return f"{store.value.dtype} is stored in a buffer of {store.buffer.dtype}"
    return None


def verify_kernel(kernel: Kernel, is_epilogue: bool = False) -> None:
    problem = _problem(kernel, is_epilogue)
    if problem is not None:
        raise InternalError("\n".join([f"invalid kernel: {problem}", *format_kernel(kernel, lambda b: str(b.dtype))]))

"""How much work a step is, as a formula of the extents."""

from __future__ import annotations

from anyshape import dims
from anyshape.dims import ZERO, Dim
from anyshape.kernels.kernel import Store
from anyshape.kernels.scalar import Apply, Load, Sweep, volume
from anyshape.plan.steps import Call, Launch, kernel_of


def flops(step: Launch | Call) -> Dim:
    """Floating-point operations, with any function of `prims.FUNCTIONS` counted as one."""
    kernel = kernel_of(step)
    operations = (
        [e for e in kernel.expressions() if isinstance(e, Apply | Sweep) and e.dtype.is_float] if kernel else []
    )
    fused = sum((volume(e.axes | set(e.over) if isinstance(e, Sweep) else e.axes) for e in operations), ZERO)
    return fused + step.routine.flops if isinstance(step, Call) else fused


def traffic(step: Launch | Call) -> Dim:
    """Bytes read and written, counting each buffer's elements once."""
    kernel = kernel_of(step)
    touched = {}
    for ref in (*step.operands, *([step.result] if kernel is None else [])) if isinstance(step, Call) else ():
        touched[ref.buffer, ref.offset] = dims.product(
            n for n, stride in zip(ref.shape, ref.strides, strict=True) if stride != 0
        )
    accesses: list[Load | Store] = [*kernel.loads(), *kernel.stores] if kernel else []
    for access in accesses:
        touched[access.buffer, access.address.base] = volume(access.address.axes)
    return sum((count * buffer.dtype.itemsize for (buffer, _), count in touched.items()), ZERO)

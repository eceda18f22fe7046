"""A Plan as text, with every reference resolved."""

from __future__ import annotations

from collections.abc import Callable

from anyshape.dims import Dim, format_shape
from anyshape.kernels.buffers import Buffer, Home, Ref
from anyshape.kernels.printer import format_kernel
from anyshape.plan import steps as s
from anyshape.plan.steps import Plan, Step, kernel_of, launches


class _Printer:
    def __init__(self, plan: Plan) -> None:
        self.names: dict[object, str] = {port.buffer: repr(port.name) for port in plan.inputs + plan.outputs}
        self.numbers = {step: i for i, step in enumerate(launches(plan))}

    def name(self, owner: Buffer | s.Reserve) -> str:
        if isinstance(owner, Buffer) and owner.home in (Home.TILE, Home.POSITIONS):
            return owner.home.value
        stem = "arena" if isinstance(owner, s.Reserve) else "weight" if owner.home is Home.CONSTANT else "b"
        return self.names.setdefault(owner, f"{stem}{len(self.names)}")

    def sized(self, buffer: Buffer) -> str:
        return f"{self.name(buffer)}: {buffer.dtype}[{buffer.size}]"

    def ref(self, ref: Ref) -> str:
        return f"{self.name(ref.buffer)}{format_shape(ref.shape)} by {format_shape(ref.strides)}{_at(ref.offset)}"

    def listed(self, buffers: list[Buffer]) -> str:
        return ", ".join(map(self.name, dict.fromkeys(buffers)))

    def step(self, step: Step) -> list[str]:
        match step:
            case s.Check(requirement):
                return [f"check {requirement.holds}" + (f"  # {requirement.origin}" if requirement.origin else "")]
            case s.Launch(kernel):
                line = f"{self.listed(step.writes())} = kernel {self.numbers[step]}({self.listed(step.reads())})"
                return [line + _comment(kernel.origins)]
            case s.Call():
                call = f"{step.routine.name} {self.numbers[step]}({', '.join(map(self.ref, step.operands))})"
                fused = self.listed(step.reads()[len(step.operands) :])
                return [
                    f"{self.listed(step.writes())} = {call}"
                    + (f" then with {fused}" if fused else "")
                    + _comment(step.origins)
                ]
            case s.Read():
                return [f"{symbol} = {self.name(step.buffer)}[{offset}]" for symbol, offset in step.offsets.items()]
            case s.Write():
                return [f"{self.name(step.buffer)} = {format_shape(step.values)}"]
            case s.Draw():
                return [f"{self.name(step.buffer)} = random(seed={step.seed})"]
            case s.Append():
                return [f"{self.sized(step.buffer)} = extend {self.name(step.source)}[{step.kept}]{_at(step.offset)}"]
            case s.Alias():
                return [f"{self.sized(step.buffer)} = alias {self.name(step.source)}{_at(step.offset)}"]
            case s.Unshare():
                return [f"unshare {self.name(step.buffer)}"]
            case s.LogUndo():
                return [f"log {self.name(step.buffer)}[{step.length}] at each of {self.name(step.starts)}"]
            case s.Assign():
                pairs = [*step.symbols.items(), *((self.name(to), self.name(of)) for to, of in step.buffers.items())]
                return ["set " + "; ".join(f"{to} = {of}" for to, of in pairs)] if pairs else []
            case s.Reserve():
                places = [
                    self.sized(b) + (f" above {self.listed(under)}" if under else "") for b, under in step.above.items()
                ]
                return [f"reserve {self.name(step)}:", *_indented(places)]
            case s.Allocate():
                return [f"allocate {self.sized(step.buffer)}"]
            case s.Release():
                return [f"release {self.name(step.owner)}"]
        assert isinstance(step, s.Control)
        heads = [f"if {step.condition}:", "else:"] if isinstance(step, s.Branch) else [f"while {step.condition}:"]
        return [
            line for head, body in zip(heads, step.bodies, strict=True) for line in (head, *_indented(self.steps(body)))
        ]

    def steps(self, steps: list[Step]) -> list[str]:
        return [line for step in steps for line in self.step(step)]


def _at(offset: Dim) -> str:
    return f" at {offset}" if offset != 0 else ""


def _indented(lines: list[str]) -> list[str]:
    return ["  " + line for line in lines]


def _comment(origins: tuple[str, ...]) -> str:
    return f"  # {', '.join(origins)}" if origins else ""


def format_plan(plan: Plan) -> str:
    ports = [
        f"{role} {p.name!r}: {p.type}"
        for role, group in (("input", plan.inputs), ("output", plan.outputs))
        for p in group
    ]
    return "\n".join([*ports, *_Printer(plan).steps(plan.steps)]) + "\n"


def buffer_names(plan: Plan) -> Callable[[Buffer | s.Reserve], str]:
    """What `format_plan` calls each buffer and arena."""
    printer = _Printer(plan)
    printer.steps(plan.steps)
    return printer.name


def format_kernels(plan: Plan) -> str:
    """Each kernel and epilogue, with why its result was not fused further."""
    printer = _Printer(plan)
    printer.steps(plan.steps)
    lines = []
    for step, number in printer.numbers.items():
        for region in step.regions if isinstance(step, s.Call) else ():
            lines += [f"region of launch {number}", *_indented(format_kernel(region.kernel, printer.name)), ""]
        kernel = kernel_of(step)
        if kernel is not None:
            title = f"kernel {number}" if isinstance(step, s.Launch) else f"epilogue of {step.routine.name} {number}"
            lines += [
                title + _comment(kernel.origins),
                *([f"  # not fused further: {kernel.reason}"] if kernel.reason else []),
            ]
            lines += [*_indented(format_kernel(kernel, printer.name)), ""]
    return "\n".join(lines)

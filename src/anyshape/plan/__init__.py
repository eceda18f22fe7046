"""The Plan form: buffers, launches, guards, host scalars and control flow."""

from anyshape.ir import Graph
from anyshape.kernels.routine import ChooseRoutine
from anyshape.plan.cache_copies import record_cache_copies
from anyshape.plan.epilogues import fuse_epilogues
from anyshape.plan.in_place import update_in_place
from anyshape.plan.lowering import lower
from anyshape.plan.memory import plan_memory
from anyshape.plan.printer import format_kernels, format_plan
from anyshape.plan.steps import Plan, Port, kernel_of, launches
from anyshape.plan.verifier import verify_plan


def make_plan(graph: Graph, choose: ChooseRoutine) -> Plan:
    """`choose` says which nodes the target runs as routines. Everything else becomes kernels."""
    plan = lower(graph, choose)
    results = {port.buffer for port in plan.outputs}
    fuse_epilogues(plan.steps, results)
    state = {port.buffer for port in plan.inputs if port.name in graph.state}
    update_in_place(plan.steps, state, {port.buffer: port.name in graph.state.values() for port in plan.outputs})
    plan_memory(plan.steps, results)
    verify_plan(plan)
    record_cache_copies(graph, plan)
    return plan

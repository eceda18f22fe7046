"""The codec for ExecuTorch's `.pte` and `.ptd` files. It needs neither torch nor executorch."""

from anyshape.pte.calls import Call, Step, steps_of
from anyshape.pte.container import ProgramFile, Segment, read_external_data, read_program, write_program
from anyshape.pte.description import describe
from anyshape.pte.explanation import explain

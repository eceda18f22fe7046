"""The codec for ExecuTorch's `.pte` and `.ptd` files. It needs neither torch nor executorch."""

from anyshape.pte.aliases import Aliases, find_aliases
from anyshape.pte.calls import Call, Step, members, reads, steps_of, writes
from anyshape.pte.container import (
    ProgramFile,
    Segment,
    as_array,
    is_program,
    read_external_data,
    read_program,
    write_program,
)
from anyshape.pte.description import describe
from anyshape.pte.explanation import explain

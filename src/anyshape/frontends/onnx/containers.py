"""Sequences and optionals."""

from anyshape import builder as b

merge_branches = b.cond

"""The CPU target: generated C around a library of micro-kernels."""

"""The Kernel form: what fuses, and its scalar form."""

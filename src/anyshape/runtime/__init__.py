"""Loading and calling a compiled model. It imports NumPy and nothing heavier."""

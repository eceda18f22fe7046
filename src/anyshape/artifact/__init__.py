"""The layout of a .anyshape file."""

"""Compile a neural network once, and run it at any valid shape."""

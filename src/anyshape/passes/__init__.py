"""Graph-to-Graph transformations."""

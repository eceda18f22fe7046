"""Readers of source formats. Each gives `load(source, options) -> Graph`."""

"""Operators that front ends share, so that their mathematics is written once."""

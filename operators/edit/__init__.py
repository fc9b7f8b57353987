"""Operators that edit splat objects."""

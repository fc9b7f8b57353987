"""Operators that import and export splat files."""

"""Conversion between Blender data and NumPy arrays."""

"""Geometric algorithms for editing splats. NumPy only, because Blender imports them."""

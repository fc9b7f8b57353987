"""Conversion between Blender's cameras and captures."""

"""Renders the views of cameras that have no photo, in a background Blender process."""

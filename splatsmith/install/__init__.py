"""Installs the trainer's private Python environment, and builds gsplat's kernels.

All modules except `gsplat_kernels` use only the standard library, and run on Blender's Python.
"""

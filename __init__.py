"""Splatsmith: train, prune, render and export 3D Gaussian splats."""

from .registration import register, unregister

__all__ = ["register", "unregister"]

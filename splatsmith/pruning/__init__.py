"""Pruning of trained splats, against their photos or by distillation from the original splats."""

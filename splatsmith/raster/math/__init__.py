"""Per-splat and per-pixel formulas, forward and backward, shared by all backends.

They are plain functions of `ops.Scalar`: a 16-lane SIMD vector in a CPU kernel, a traced value in a
CUDA kernel, or a torch tensor. They use only arithmetic, tuples and `ops`, and never branch on a
Scalar.
"""

"""The CPU backend: one fused, SIMD, multithreaded Numba kernel for a whole training step."""

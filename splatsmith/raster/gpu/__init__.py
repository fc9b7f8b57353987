"""GPU backends that run Splatsmith's own kernels."""

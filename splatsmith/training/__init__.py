"""The training loop, densification and GaussianSpa pruning, independent of the backend."""

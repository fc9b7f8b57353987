"""Data types and mathematics that every other package uses. NumPy only."""

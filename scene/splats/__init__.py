"""Conversion between splat objects and arrays."""

"""Operators, by workflow stage. They read properties, call the layers below and report."""

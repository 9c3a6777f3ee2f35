"""Arithmetic on single elements, several steps of it in one pass. It has no function, and serves graphs."""

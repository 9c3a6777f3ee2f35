"""Activations, and the copies and conversions that use their kernels."""

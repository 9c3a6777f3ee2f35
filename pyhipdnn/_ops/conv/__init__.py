"""Convolution, its two gradients and its transpose."""

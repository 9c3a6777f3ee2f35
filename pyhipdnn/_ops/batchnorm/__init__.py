"""Batch norm inference, and the sums that use its kernels."""

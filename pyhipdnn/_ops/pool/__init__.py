"""Pooling, with fixed or adaptive windows, and its gradients."""

"""Norms that measure their own statistics: batch norm in training, and group, instance, layer and RMS norm."""

"""Our functions as PyTorch's custom operators, for `pyhipdnn.torch`."""

"""What every other part speaks in: tensors, problems, argument checks, errors and settings. It names no operator."""

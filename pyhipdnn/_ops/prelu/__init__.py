"""The leaky ReLU whose slopes are learned."""

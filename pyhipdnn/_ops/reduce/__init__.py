"""Sums and their kin over some axes. They have no function, and serve graphs and other operators."""

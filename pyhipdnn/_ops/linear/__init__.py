"""The fully connected layer, and the products of matrices that it is made of."""

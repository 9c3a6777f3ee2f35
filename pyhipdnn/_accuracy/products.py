"""The error of sums of products, for convolution and for matrices."""

from pyhipdnn._accuracy.base import Allowance, Floats
from pyhipdnn._accuracy.bounds import RELATIVE, magnitudes, rounding_error
from pyhipdnn._core.problem import Problem

TF32 = 2 * 2.0**-10
"""Both factors of a product may be cut to 10 bits."""


def product_error(problem: Problem, value: Floats, terms: Floats, added: list[Floats], allowance: Allowance) -> Floats:
    """`terms` sums the products' magnitudes, and `added` are an epilogue's bias and residual."""
    error: Floats = RELATIVE[problem.first.compute_dtype] * magnitudes([terms, *added])
    if roundings := rounding_error(problem, allowance):
        error = error + roundings * magnitudes([value, *added])
    return error + TF32 * terms if problem.options["allow_tf32"] and problem.first.dtype == "float32" else error

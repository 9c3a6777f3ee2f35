"""The types of node. Each file has one family: its operands, attributes, shapes, and the steps that run it."""

from pyhipdnn.graph._operations import axis_norms, batchnorm, conv, lrn, matmul, pointwise, reduction, resample, softmax
from pyhipdnn.graph._operations.base import Operation

OPERATIONS: dict[str, Operation] = {
    operation.name: operation
    for family in (batchnorm, pointwise, conv, lrn, axis_norms, resample, reduction, matmul, softmax)
    for operation in family.OPERATIONS
}

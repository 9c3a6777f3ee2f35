"""Describes a product with a bias to the real hipBLASLt, and prints how asking for a method ended."""

import sys

from host_as_amd import HostAsAMD

from pyhipdnn import Problem
from pyhipdnn._core.errors import Declined
from pyhipdnn._ops.linear import blas

try:
    blas.candidates(Problem.parse(sys.argv[1]), HostAsAMD())[-1].prepare()
except Declined as error:
    print(error)

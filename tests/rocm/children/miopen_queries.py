"""Asks the real MIOpen about the problems given as arguments, and prints its answers as JSON.

With --run first, each candidate that needs no handwritten kernel is also called. No kernel can be built here, so the
answer is the status with which each call into MIOpen ended.
"""

import json
import sys

import numpy as np
from host_as_amd import HostAsAMD

from pyhipdnn._core.errors import Declined
from pyhipdnn._core.problem import Problem
from pyhipdnn._engines.vendor import MIOpen
from pyhipdnn._engines.vendor.library import Library

statuses = []


def run(candidate, problem):
    buffers = [np.zeros(1 << 20) for _ in range(len(problem.operands) + 1)]
    *addresses, workspace = map(device.address, buffers)
    statuses.clear()
    candidate.prepare()(addresses, workspace, device.stream())
    return list(statuses)


should_run = sys.argv[1] == "--run"
if should_run:
    Library.check = lambda self, status, function, arguments: statuses.append((function.__name__, status))
device, engine, answers = HostAsAMD(), MIOpen(), {}
for text in sys.argv[1 + should_run :]:
    problem = Problem.parse(text)
    try:
        candidates = engine.candidates(problem, device)
    except Declined as reason:
        answers[text] = str(reason)
        continue
    if should_run:
        answers[text] = [call for c in candidates if not c.kernels for call in run(c, problem)]
    else:
        answers[text] = {c.name: (c.workspace_size, c.estimate) for c in candidates}
print(json.dumps(answers))

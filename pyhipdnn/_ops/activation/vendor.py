"""The library's activations, on any tensors as one flat row."""

from pyhipdnn._engines.base import Candidate
from pyhipdnn._engines.vendor.base import Address, Vendor, blend
from pyhipdnn._engines.vendor.staging import Stage, flattened, staged
from pyhipdnn._ops.activation.problem import Activate, ActivateBackward


def candidates(vendor: Vendor, problem: Activate | ActivateBackward) -> list[Candidate]:
    wanted, flat = problem.out.like(), flattened(problem.out)

    def build(stage: Stage) -> Candidate:
        x, result = stage.input("x", wanted), stage.output(wanted)
        if isinstance(problem, Activate):
            stage.activate(problem.activation, x, result)
        else:
            descriptor, fields = vendor.activation(problem.activation, flat.dtype, backward=True)
            stage.activate(problem.activation, x, y := stage.temporary(wanted))
            described, (one, zero) = vendor.tensor(flat), blend(flat.dtype)
            inputs = (part for position in range(3) for part in (described, Address(position)))
            arguments = (descriptor, one, *inputs, zero, described, Address(3))
            step = vendor.call(vendor.api.ActivationBackward, *arguments, nbytes=5 * flat.nbytes, **fields)
            stage.add(step, y, stage.input("dy", wanted), x, result)
        stage.deliver(result)
        return stage.finish("flat")

    return staged(vendor, problem, build)

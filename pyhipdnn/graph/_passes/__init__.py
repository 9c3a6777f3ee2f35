"""Each pass is a function from steps to steps that compute the same.

Those that move a step rely on a temporary not being written once it has been read. So the passes on concatenations,
which end that, come last.
"""

from pyhipdnn.graph._passes.activations import recognise_activations
from pyhipdnn.graph._passes.batchnorm import fold_batch_norms
from pyhipdnn.graph._passes.chains import fuse_chains
from pyhipdnn.graph._passes.concatenation import write_into_concatenations
from pyhipdnn.graph._passes.epilogues import fuse_epilogues
from pyhipdnn.graph._passes.prefixes import share_prefixes
from pyhipdnn.graph._passes.uses import without_unused
from pyhipdnn.graph._views import Step


def optimised(steps: list[Step]) -> list[Step]:
    steps = without_unused(recognise_activations(steps))
    steps = fuse_chains(fuse_epilogues(fold_batch_norms(steps)))
    return write_into_concatenations(share_prefixes(steps))

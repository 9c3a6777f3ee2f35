"""Which of a model's nodes run on the host and which on the device, and whether all of them can."""

from collections import defaultdict

from pyhipdnn._core.errors import NotSupportedError
from pyhipdnn._core.tensor import FLOAT_DTYPES, ITEMSIZES
from pyhipdnn.onnx._file import ModelFile, ModelNode, Source, read_model
from pyhipdnn.onnx._folding import FOLDED, Folder, Known
from pyhipdnn.onnx._operators import TRANSLATORS

NEWEST_OPSET = 29
"""An operator that a later opset has redefined may mean something else."""
_ON_DEVICE = (*FLOAT_DTYPES, "bool")
_OF_SHAPES = ("Shape", "Size")
_NAMED_NODES = 5


class OnnxModel:
    """Raises NotSupportedError, with every cause. What depends on no input is folded here, once."""

    def __init__(self, source: Source) -> None:
        file = read_model(source)
        self.inputs, self.outputs, self.opset = file.inputs, file.outputs, file.opset
        self.host_inputs = _host_inputs(file)
        """Those whose values a plan depends on, such as a shape."""
        _require_support(file, self.host_inputs)
        constants, folder = {name: Known(array) for name, array in file.constants.items()}, Folder(file.opset)
        self.nodes: list[ModelNode] = []
        for node in file.nodes:
            is_constant = node.operator in FOLDED and all(name in constants for name in node.inputs if name)
            if is_constant and not node.conditions:
                results = folder.fold(node, {name: constants[name] for name in node.inputs if name})
                constants.update(zip(node.outputs, results, strict=False))
            else:
                self.nodes.append(node)
        read = {port.name for port in self.outputs} | {name for node in self.nodes for name in node.inputs if name}
        read.update(name for node in self.nodes for name, _ in node.conditions)
        self.constants = {name: value for name, value in constants.items() if name in read}


def _must_be_known(node: ModelNode) -> list[str]:
    if translator := TRANSLATORS.get(node.operator):
        return [name for index, name in enumerate(node.inputs) if name and index in translator.known]
    return list(filter(None, node.inputs)) if node.operator in ("ConstantOfShape", "Range") else []


def _host_inputs(file: ModelFile) -> set[str]:
    wanted = set[str]()
    for node in reversed(file.nodes):
        is_wanted = node.operator in FOLDED and not wanted.isdisjoint(node.outputs)
        wanted.update(filter(None, node.inputs) if is_wanted else _must_be_known(node), dict(node.conditions))
    small = (port for port in file.inputs if port.dtype not in FLOAT_DTYPES or len(port.shape) <= 1)
    return {port.name for port in small if port.name in wanted}


def _require_support(file: ModelFile, host_inputs: set[str]) -> None:
    known, causes = {*file.constants, *host_inputs, ""}, defaultdict[str, list[str]](list)
    on_device = set[str]()
    for node in file.nodes:
        if not known.issuperset(dict(node.conditions)):
            causes["If with a condition that depends on the data"].append(str(node.label))
        elif node.schema and node.schema.since_version > NEWEST_OPSET:
            causes[f"{node.operator} as of opset {node.schema.since_version}"].append(str(node.label))
        elif node.operator in _OF_SHAPES or (node.operator in FOLDED and known.issuperset(node.inputs)):
            known.update(name for name in node.outputs if name not in on_device)
        elif cause := _refusal(node, known, file.dtypes):
            causes[cause].append(str(node.label))
        elif node.conditions:  # an If's result is known only if that of both branches is
            on_device.update(filter(None, node.outputs))
            known.difference_update(filter(None, node.outputs))
    for port in (*file.inputs, *file.outputs):
        is_integer_result = port in file.outputs and port.name in known and port.dtype in ITEMSIZES
        if port.dtype not in _ON_DEVICE and not is_integer_result and (port in file.outputs or port.name not in known):
            causes[f"data of dtype {port.dtype}"].append(repr(port.name))
    if causes:
        lines = (
            f"\n  {cause}: {', '.join(places[:_NAMED_NODES])}"
            + f" and {len(places) - _NAMED_NODES:,} more" * (len(places) > _NAMED_NODES)
            for cause, places in causes.items()
        )
        raise NotSupportedError(f"the model needs what pyhipdnn does not have:{''.join(lines)}")


def _refusal(node: ModelNode, known: set[str], dtypes: dict[str, str]) -> str | None:
    if not (translator := TRANSLATORS.get(node.operator)):
        return node.operator + " on anything but constants and shapes" * (node.operator in FOLDED)
    for name, allowed in translator.only.items():
        if node.attributes.get(name, allowed[0]) not in allowed:
            return f"{node.operator} with {name}={node.attributes[name]}"
    if node.operator == "BatchNormalization" and any(node.proto.output[1:]):  # before opset 14, that is its mark
        return f"{node.operator} in training mode"
    if any(node.outputs[translator.results :]):
        return f"{node.operator} with more than {translator.results} result"
    if not known.issuperset(_must_be_known(node)):
        return f"{node.operator} with a shape, axes or indices that depend on the data"
    if node.operator.startswith("Reduce") and dtypes.get(node.inputs[0]) == "bool":
        return f"{node.operator} of truth values"
    used = (dtypes.get(name, "bool") for name in (*node.inputs, *node.outputs) if name not in known)
    return next((f"data of dtype {dtype}" for dtype in used if dtype not in _ON_DEVICE), None)

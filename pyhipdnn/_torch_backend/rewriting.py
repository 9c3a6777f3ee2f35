"""Replaces the calls in one of Dynamo's graphs."""

import functools
import operator
from collections import Counter
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from pyhipdnn._torch_backend import convolutions, norms, sampling
from pyhipdnn._torch_backend.activations import Activated, activation_of
from pyhipdnn._torch_backend.grouping import example_of, group
from pyhipdnn._torch_backend.replacement import Maker, Replacement

_MAKERS: dict[Any, Maker] = {
    **{getattr(functional, name): getattr(norms, name) for name in ("batch_norm", "group_norm", "instance_norm")},
    **{functional.layer_norm: norms.layer_norm, functional.rms_norm: norms.rms_norm, torch.rms_norm: norms.rms_norm},
    functional.interpolate: sampling.interpolate,
}
for _count in (1, 2, 3):
    for _name in ("conv", "conv_transpose"):
        _MAKERS[getattr(functional, f"{_name}{_count}d")] = getattr(convolutions, _name)
    for _name in ("max_pool", "avg_pool", "adaptive_avg_pool"):
        _MAKERS[getattr(functional, f"{_name}{_count}d")] = functools.partial(getattr(sampling, _name), _count)
for _name in ("softmax", "log_softmax"):
    for _target in (getattr(functional, _name), getattr(torch, _name), _name):
        _MAKERS[_target] = functools.partial(norms.softmax, _name)
_TAKE_AN_ACTIVATION = (functional.batch_norm, functional.group_norm, functional.instance_norm)
_CALLS = ("call_function", "call_method")


def rewrite(module: GraphModule, taken: Counter[str], left: Counter[str]) -> None:
    """Counts the calls by their names."""
    graph, erased, made = module.graph, set[Node](), set[Node]()
    for node in [node for node in graph.nodes if node.op in _CALLS]:
        if node.target is torch.ops.higher_order.tag_activation_checkpoint:
            node.target = _checkpointed
        if node in erased or not isinstance(example_of(node), Tensor):
            continue
        activated = activation_of(node)
        is_usual = node.args and node.kwargs.get("out") is None and _is_strided(example_of(node))
        runs_alone = activated and activated.may_run_alone(is_only_reader=_is_private(node.args[0], made))
        if not is_usual or not (node.target in _MAKERS or runs_alone):
            left[_name_of(node)] += 1
            continue
        run, residual, fused = _run_from(node, made)
        with graph.inserting_after(run[-1]):
            call = _replacement(node, activated, fused, example_of(run[-1]))
            made.add(new := graph.call_function(call, (residual, *node.args), dict(node.kwargs)))
        new.meta = run[-1].meta
        run[-1].replace_all_uses_with(new)
        taken[" + ".join(map(_name_of, run))] += 1
        for each in reversed(run):
            erased.add(each)
            graph.erase_node(each)
    group(graph)
    module.recompile()


def _checkpointed(part: GraphModule, *arguments: Any, **options: Any) -> Any:
    """Dynamo's own node leaves the random state to Inductor, so here a dropout would get another mask in backward."""
    options |= {"context_fn": found} if (found := part.meta.get("_checkpoint_context_fn")) else {}
    options["use_reentrant"] = False
    # What it is given must not change, as a batch norm's counter does. These only tell it the device.
    learning = [each for each in arguments if isinstance(each, Tensor) and each.requires_grad]
    return checkpoint(lambda *unused: part(*arguments), *learning, **options)


def _is_strided(example: Any) -> bool:
    return isinstance(example, Tensor) and example.layout == torch.strided and not example.is_nested


def _name_of(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def _run_from(head: Node, made: set[Node]) -> tuple[list[Node], Any, Activated | None]:
    """The nodes that one layer covers, its residual and its activation. They are neighbours, so none is reordered."""
    run, residual = [head], None

    def follower() -> Node | None:
        return run[-1].next if list(run[-1].users) == [run[-1].next] else None

    if head.target is functional.batch_norm and (add := follower()) and _is_plain_sum(add, head, made):
        residual = next(term for term in add.args if term is not head)
        run.append(add)
    activated = activation_of(last) if head.target in _TAKE_AN_ACTIVATION and (last := follower()) else None
    if not activated or (residual and activated.activation.name != "relu"):
        return run, residual, None
    return [*run, run[-1].next], residual, activated


def _is_private(node: Any, made: set[Node]) -> bool:
    """Whether it is a new result of ours with one reader, so that nobody sees if that one changes it in place."""
    return node in made and len(node.users) == 1


def _is_plain_sum(add: Node, norm: Node, made: set[Node]) -> bool:
    if add.target not in (operator.add, operator.iadd, torch.add) or add.kwargs or len(set(add.args)) != 2:
        return False
    first: Any = add.args[0]
    changes_nothing_seen = add.target is not operator.iadd or first is norm or _is_private(first, made)
    are_arrays = all(_is_strided(example_of(term)) for term in add.args)
    return changes_nothing_seen and are_arrays and example_of(add).dtype == example_of(norm).dtype


def _replacement(node: Node, activated: Activated | None, fused: Activated | None, example: Tensor) -> Replacement:
    original: Any = getattr(Tensor, node.target) if isinstance(node.target, str) else node.target
    # Later views were traced for these strides.
    steps = [step if isinstance(step, int) else step.node.hint for step in example.stride()]
    order = tuple(range(example.dim()) if None in steps else sorted(range(example.dim()), key=lambda a: -steps[a]))
    return Replacement(_name_of(node), original, _MAKERS.get(node.target), activated, fused, example.dtype, order)

"""Writes api.md from the package's signatures and docstrings: python docs/write_api.py"""

import importlib
import inspect
import textwrap
from pathlib import Path

MODULES = ("pyhipdnn", "pyhipdnn.onnx", "pyhipdnn.testing", "pyhipdnn.graph", "pyhipdnn.compat.cudnn")
HEAD = """# API reference

`docs/write_api.py` writes this page from the docstrings. [Functions](functions.md) has the formulas, and what every
function promises. `pyhipdnn.reference` has the same array functions without `out` and `engine`, and
[`pyhipdnn.torch`](interop.md#training-with-pytorch) the forward ones with autograd.
"""


def entry(name, thing):
    signature = inspect.signature(thing)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    call = textwrap.fill(f"{name}{inspect.Signature(bare)}", 110, subsequent_indent="    ", break_on_hyphens=False)
    assert inspect.getdoc(thing), f"{name} has no docstring"
    return f"```text\n{call}\n```\n\n{inspect.getdoc(thing)}\n"


def sections(module):
    yield f"## `{module.__name__}`\n"
    for name in sorted(module.__all__, key=str.lower):
        thing = getattr(module, name)
        if inspect.isfunction(thing) or name in ("Activation", "Graph"):
            yield f"### {name}\n\n{entry(name, thing)}"
        elif inspect.isclass(thing):
            yield f"### {name}\n\n{inspect.getdoc(thing).partition(chr(10) * 2)[0]}\n"
        for method, function in inspect.getmembers(thing, inspect.isroutine) if name == "Graph" else ():
            if not method.startswith("_"):
                yield entry(f"{name}.{method}", function)


def page():
    return "\n".join([HEAD, *(text for name in MODULES for text in sections(importlib.import_module(name)))])


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(page(), encoding="utf-8")

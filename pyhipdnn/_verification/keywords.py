"""Calls a kernel author's function with those of a problem's keywords that it takes."""

import inspect
import re
from collections.abc import Callable
from typing import Any

from pyhipdnn._core.problem import Problem

_UNEXPECTED = re.compile(r"unexpected keyword argument '(\w+)'")


class Adapter:
    def __init__(self, function: Callable[..., Any], problem: Problem) -> None:
        self._function, self._problem = function, problem
        self.withheld: list[str] = []
        """The keywords that matter to the problem, but that the function does not take."""
        activation = problem.options.get("activation")
        self._is_the_activation = problem.function in ("activate", "activate_backward")
        self._parameters = dict(activation.parameters) if activation else {}
        self._changed = activation.changed_parameters if activation else {}

    def _matters(self, name: str) -> bool:
        if name == "activation" and self._is_the_activation:
            return False
        return name in self._changed or name in self._problem.INPUTS or name in self._problem.stated_options

    def __call__(self, *arrays: Any, **keywords: Any) -> Any:
        try:
            parameters = inspect.signature(self._function).parameters
        except (TypeError, ValueError):  # it is built in, so it gets what someone would type
            typed = {name: value for name, value in (keywords | self._changed).items() if self._matters(name)}
            if "padding" in typed and all(before == after for before, after in typed["padding"]):
                typed["padding"] = tuple(before for before, _ in typed["padding"])
            return self._function(*arrays, **typed)
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            return self._handing_on(arrays, keywords)
        if "activation" not in parameters:
            keywords |= self._parameters  # as for `leaky_relu(x, negative_slope=...)`
        self.withheld = [name for name in keywords if name not in parameters and self._matters(name)]
        return self._function(*arrays, **{name: value for name, value in keywords.items() if name in parameters})

    def _handing_on(self, arrays: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
        """It takes any keyword, but may hand them to something that does not."""
        while True:
            try:
                return self._function(*arrays, **keywords)
            except TypeError as error:
                if not (found := _UNEXPECTED.search(str(error))) or found[1] not in keywords or self._matters(found[1]):
                    raise
            del keywords[found[1]]
            keywords |= self._changed if found[1] == "activation" else {}

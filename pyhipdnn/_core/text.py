"""How an option's value is spelled in the one-line form: no spaces and nothing that a shell would expand."""

from pyhipdnn._core.activations import Activation


def write(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        entries = [":".join(map(str, entry)) if isinstance(entry, tuple) else str(entry) for entry in value]
        return ",".join(entries)
    if isinstance(value, Activation):
        return ",".join([value.name, *(f"{name}:{number}" for name, number in value.changed_parameters.items())])
    return str(value)


def read(name: str, text: str) -> object:
    first, *others = entries = text.split(",")
    if name == "activation":
        return Activation(first, **_parameters(others))
    if others or ":" in text:
        return tuple(tuple(map(_scalar, entry.split(":"))) if ":" in entry else _scalar(entry) for entry in entries)
    return _scalar(text)


def _parameters(entries: list[str]) -> dict[str, object]:
    parameters: dict[str, object] = {}
    for entry in entries:
        name, _, value = entry.partition(":")
        if not value:
            raise ValueError(f"expected parameter:value, as in clamp,upper:6, not {entry!r}")
        if name in parameters:
            raise ValueError(f"{name} is given twice")
        parameters[name] = _scalar(value)
    return parameters


def _scalar(text: str) -> object:
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    for number in (int, float):
        try:
            return number(text)
        except ValueError:
            continue
    return text

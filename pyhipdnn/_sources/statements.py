"""Finds the statements, MIOpenDriver commands and problems in the one-line form, in a line of any other output."""

import itertools
import re
from typing import Literal, NamedTuple

from pyhipdnn._core.problem import MAX_LINE, OPERATORS, Problem
from pyhipdnn._sources.driver import COMMANDS, flag_names, is_ours, read_command
from pyhipdnn._sources.lines import COMMENT

_DRIVER = "MIOpenDriver"
# Each repetition is possessive or bounded, so that the time stays in step with the length of the line.
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b]*+(?:\x07|\x1b\\)|[ -/]*+[0-~])|[\x0e\x0f]")

_OPERATOR = f"(?:{'|'.join(OPERATORS)})"
_TENSOR = re.compile(r"=[Bb]?[Ff](?i:loat)?\d++:")
_OURS = (
    rf"v\d++\s++{_OPERATOR}\b|(?:v\d++\s++)?"
    rf"(?:{_OPERATOR}\s++(?:x|dy)\s*+=|\w++\s++(?:\w++=\S++\s++){{0,20}}?\w++{_TENSOR.pattern})"
)
_BARE_COMMAND = rf"(?:{'|'.join(COMMANDS)})(?:b?fp\d++|int8)*+\s++--?[A-Za-z]\w*+\s++\S"
_LINE_START = re.compile(rf"\ufeff?\s*+(?:(?P<ours>(?i:{_OURS}))|(?:\"?\$\S++\s++)?(?P<driver>{_BARE_COMMAND}))")
# Within other text a problem ends at a quote, a remark in brackets, a comment, or a colon and a space.
_OURS_WITHIN = re.compile(rf"\b(?=(?i:{_OURS}))(?:[^ \t\r\n\"'`:\\]++|:(?!\s)|[ \t]++(?![#(]))*+")
_TRAILING_COMMENT = re.compile(r"\s#")

_VALUE = r"""(?:[^\s"'`;|&<>()\\]++|"[^"]*+"|'[^']*+')"""
_FLAG = r"""["'\\]?-\S++"""
_PAIR = re.compile(rf"\s++({_FLAG})\s++({_VALUE})")
_COMMAND = re.compile(rf"""(?:\.exe)?["']?:?\s++(?P<name>\w++)(?P<flags>(?:\s++{_FLAG}\s++{_VALUE})*+)""")
_UP_TO_SHELL_SYNTAX = re.compile(r"""(?:\s++(?!\d>)|-\S|\\(?![nr]?["\\])|[^\s"'`#;|&<>)\\-]++|-)*+""")
_FLAG_LIKE = re.compile(r"(?<!\S)[-\u2010-\u2015\u2212]{1,2}[^\s\d>-]")  # word processors change the dashes
_HELP = re.compile(r"\s++(?:--help|-h|-\?)(?!\w|\s++\d)")
_PUNCTUATION = ".,:!?"
_CONTINUATION = re.compile(r"\s*+--?[A-Za-z]\w*+\s++\S++\s*+(?:$|-)")
_LOGGING_FUNCTION = re.compile(r"\b(miopen\w++|\w+_logging_cmd)[:\]]\s*+\S*+$")
_PREFIX_LENGTH = 300
_QUOTING = str.maketrans("", "", "\"'\\")


class Statement(NamedTuple):
    """Repeats compare equal, whatever else stands before them in their lines."""

    kind: Literal["problem", "command", "logged command"]
    text: str
    function: str = ""
    """The MIOpen function that logged the command."""


def without_terminal_codes(line: str) -> str:
    return _TERMINAL_CODE.sub("", line) if "\x1b" in line else line


def find(line: str) -> list[Statement]:
    """The statements in a line. Their texts are cut just past the limit, so they are safe to keep."""
    if start := _LINE_START.match(line):
        if start["ours"]:
            return [Statement("problem", _TRAILING_COMMENT.split(line, maxsplit=1)[0].strip()[: MAX_LINE + 1])]
        return [Statement("command", " " + line[start.start("driver") :][:MAX_LINE])]
    found: list[Statement] = []
    if _DRIVER in line:
        # Processes that share a log can put several commands on one line.
        for before, text in itertools.pairwise(line.split(_DRIVER)):
            function = _LOGGING_FUNCTION.search(before[-_PREFIX_LENGTH:])
            kind: Literal["command", "logged command"] = "logged command" if "[LogCmd" in before else "command"
            found.append(Statement(kind, text[: MAX_LINE + 1], function[1] if function else ""))
    if "=" in line and _TENSOR.search(line):
        found += [Statement("problem", text[: MAX_LINE + 1]) for text in _OURS_WITHIN.findall(line)]
    return [] if found and COMMENT.match(line) else found


def continues(line: str, statement: Statement, above: str) -> bool:
    """Whether a line without a statement looks like the rest of the one above it, after any timestamp or prefix."""
    if statement.kind == "problem":
        return "=" in line and above.rstrip().endswith(statement.text.rstrip()) and _adds_fields(line, statement.text)
    if _CONTINUATION.match(line):
        return True
    if not (" -" in line or "\t-" in line) or not (found := _COMMAND.match(statement.text)):
        return False
    names, words = flag_names(found["name"]), line[-MAX_LINE:].split()
    given = {names.get(flag.translate(_QUOTING)) for flag, _ in _PAIR.findall(found["flags"])}
    are_new = [word in names and names[word] not in given for word in words[:-1]]
    return sum(are_new) > 1 or any(are_new[-1:])


def _adds_fields(line: str, text: str) -> bool:
    words = text.lower().split()
    if not (kind := next(filter(None, map(OPERATORS.get, words[:2])), None)):
        return False
    missing = {*kind.INPUTS, *kind.OPTIONS, *kind.OUTPUTS} - {word.partition("=")[0] for word in words}
    named = [word.partition("=")[0] for word in line[-MAX_LINE:].lower().split() if "=" in word]
    return named[-1] in missing if named else False


def trim(statement: Statement) -> tuple[Statement | None, list[str]]:
    """The statement up to its last flag's value, or None if it only mentions the driver; and any warnings."""
    kind, text, _ = statement
    if kind == "problem":
        return statement._replace(text=text.rstrip().rstrip(_PUNCTUATION)), []
    if not (found := _COMMAND.match(text)):
        if kind == "logged command":
            raise ValueError("the logged command is cut off")
        return None, []
    if _HELP.match(text, found.end("name")):
        return None, []
    rest = _UP_TO_SHELL_SYNTAX.match(text, found.end())
    remark = rest[0].strip() if rest else ""
    if not is_ours(found["name"]):
        return Statement(kind, f" {found['name']}") if found["flags"] or kind == "logged command" else None, []
    if len(text) > MAX_LINE:
        raise ValueError(f"a command has at most {MAX_LINE} characters")
    ends_a_clause = found[0].endswith(tuple(_PUNCTUATION)) and not remark.startswith("\\")  # unlike C:\data
    if ends_a_clause and not _FLAG_LIKE.match(remark):
        return statement._replace(text=found[0].rstrip(_PUNCTUATION)), []
    if _FLAG_LIKE.search(remark):
        raise ValueError(f"after {' '.join(found[0].split()[-2:])!r}, expected a flag and its value, not {remark!r}")
    if remark and not found["flags"] and kind == "command":
        return None, [f"{_DRIVER} {found['name']} is followed by text, not by flags; it is not read"]
    return statement._replace(text=found[0]), ["text after a command's last flag is ignored"] if remark else []


def read(statement: Statement) -> tuple[list[Problem], list[str]]:
    """The problems of a trimmed statement, and any warnings."""
    kind, text, function = statement
    if kind == "problem":
        return [Problem.parse(text)], []
    found = _COMMAND.match(text)
    assert found
    pairs = [(flag.translate(_QUOTING), value.strip("\"'")) for flag, value in _PAIR.findall(found["flags"])]
    return read_command(found["name"], pairs, is_logged=kind == "logged command", function=function)

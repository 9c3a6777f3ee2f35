"""Follows tutorials word for word, each in an empty folder, with the Python that runs this file.

A `python` block is saved under the name in its first line, and an `sh` block is run. A `text` block has lines that
the block before it must print, in that order; `...` stands for anything.
"""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path


def follow(page, folder):
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    printed, checked = "", 0
    for kind, text in re.findall(r"^```(\w+)\n(.*?)^```$", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE):
        if kind == "python":
            (folder / text.splitlines()[0].removeprefix("# ")).write_text(text, encoding="utf-8")
        elif kind == "sh":
            ended = subprocess.run(["bash", "-ec", text], cwd=folder, env=variables, capture_output=True, text=True)
            assert ended.returncode == 0, f"{text}{ended.stdout}{ended.stderr}"
            printed = ended.stdout
        else:
            lines = iter(printed.splitlines())
            for line in text.splitlines():
                pattern = ".*".join(map(re.escape, line.split("...")))
                assert any(re.fullmatch(pattern, each) for each in lines), f"{line!r} is not in:\n{printed}"
                checked += 1
    assert checked, f"{page} expects no output"


if __name__ == "__main__":
    for name in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as empty:
            follow(Path(name), Path(empty))
        print(f"followed {Path(name).name}")

"""Write lightning_rl/algorithms/__init__.pyi, which shows editors each algorithm's settings.

python scripts/type_stub.py
"""

import inspect
import re
import subprocess
import sys
import textwrap
from pathlib import Path

from lightning_rl import algorithms

STUB = Path(algorithms.__file__).with_suffix(".pyi")
HEADER = "# Written by scripts/type_stub.py from the settings' dataclasses. Do not edit.\n"
DOTTED_NAME = re.compile(r"\b((?:[a-z_]+\.)+)([A-Z]\w+)")


def stub() -> str:
    imports, classes = {"from typing import Any, Literal, Optional, Union"}, []
    for name in sorted(algorithms.__all__):
        exported = getattr(algorithms, name)
        if name not in algorithms.class_names():
            imports.add(f"from {exported.__module__} import {name} as {name}")
            continue
        imports.add(f"from {exported.__module__} import {name} as _{name}")
        signature = str(inspect.signature(exported)).replace("NoneType", "None")
        for module, member in DOTTED_NAME.findall(signature):
            imports.add(f"from {module[:-1].removesuffix('._local')} import {member}")
        parameters = DOTTED_NAME.sub(r"\2", signature)[1:]
        body = f'"""{exported.__doc__}\n"""\n\ndef __init__(self, {parameters} -> None: ...\n'
        classes.append(f"class {name}(_{name}):\n{textwrap.indent(body, ' ' * 4)}")
    text = "\n".join([HEADER, *sorted(imports), *classes])
    return ruff(ruff(text, "check", "--fix-only"), "format")


def ruff(text: str, *command: str) -> str:
    arguments = [sys.executable, "-m", "ruff", *command, "--quiet", "--stdin-filename", str(STUB)]
    done = subprocess.run(arguments, input=text, encoding="utf-8", capture_output=True, check=True)
    return done.stdout


if __name__ == "__main__":
    STUB.write_text(stub(), encoding="utf-8")

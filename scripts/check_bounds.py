"""Run the quick tests at the lowest versions that pyproject.toml allows, and at the newest.

Each end gets a virtual environment of its own. Arguments that are not listed here go to pytest.
"""

import argparse
import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ENDS = ("lowest", "newest")


def lowest_versions():
    """`name==version` for each requirement of the package or an extra that has a lower bound."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    bounds = (re.match(r"([\w.-]+)[^;]*?>=([\w.]+)", line) for group in groups for line in group)
    return sorted({f"{bound[1]}=={bound[2]}" for bound in bounds if bound})


def check(end, folder, pytest_arguments):
    """Whether the package installs at this end of its bounds, and passes the tests there."""
    python, pins = folder / "bin/python", folder / "pins.txt"
    # A second lowest run only changes what differs, but what is newest has to be asked afresh.
    clear = ["--clear"] if end == "newest" else []
    subprocess.run([sys.executable, "-m", "venv", *clear, folder], check=True)
    pins.write_text("\n".join(lowest_versions() if end == "lowest" else []))
    pip = [python, "-m", "pip", "--disable-pip-version-check"]
    commands = [
        [*pip, "install", "--quiet", "--no-compile", "--constraint", pins, "--editable", ".[all]"],
        [*pip, "list"],
        [python, "-m", "pytest", *(pytest_arguments or ["-m", "quick"])],
    ]
    variables = os.environ | {"OMP_NUM_THREADS": "1"}
    return all(subprocess.run(x, cwd=ROOT, env=variables).returncode == 0 for x in commands)


def main():
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", choices=ENDS)
    parser.add_argument("--folder", type=Path, default=ROOT, help="for the environments")
    args, rest = parser.parse_known_args()
    passed = {
        end: check(end, args.folder.resolve() / f".venv-{end}", rest)
        for end in ([args.only] if args.only else ENDS)
    }
    for end, ok in passed.items():
        print(f"{end}: {'passed' if ok else 'FAILED'}")
    return int(not all(passed.values()))


if __name__ == "__main__":
    sys.exit(main())

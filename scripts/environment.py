"""Make a virtual environment with this clone installed in it, unless it is already up to date.

Usage: environment.py FOLDER EXTRAS. scripts/run and scripts/test share this. It uses only the
standard library, and writes only to standard error. With LIGHTNING_RL_INSTALLER=uv, pip installs uv
and uv the rest, which is several times faster.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OLDEST_PYTHON = (3, 11)


def main(folder_name, extras_text):
    folder = ROOT / folder_name
    extras = set(re.findall(r"[^,\s]+", extras_text.lower()))
    folder.mkdir(exist_ok=True)
    with (folder / "install.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another command to finish setting up {folder}")
            fcntl.flock(lock, fcntl.LOCK_EX)
        update(folder, extras, lock)


def update(folder, extras, lock):
    python, stamp, unfinished = folder / "bin/python", folder / "stamp.json", folder / "unfinished"
    inputs = b"".join((ROOT / name).read_bytes() for name in ("pyproject.toml", "constraints.txt"))
    digest = hashlib.sha256(inputs).hexdigest()
    is_whole = python.exists() and not unfinished.exists()
    last = json.loads(stamp.read_text()) if is_whole and stamp.exists() else {}
    is_usable = is_whole and last.get("root", str(ROOT)) == str(ROOT)  # its paths are absolute
    if is_usable and last.get("digest") == digest and extras <= set(last["extras"]):
        return

    require_recent_python()
    known = known_extras()
    if extras - known:
        unknown = ", ".join(sorted(extras - known))
        refuse(f"LIGHTNING_RL_EXTRAS has '{unknown}'; the extras are {', '.join(sorted(known))}")
    extras = sorted(extras | (set(last.get("extras", [])) & known))
    say(f"Setting up {folder}; the first time, this takes a few minutes")
    unfinished.touch()
    if not is_usable:
        clear(folder, keep=[unfinished, Path(lock.name)])
        call([sys.executable, "-m", "venv", folder], lock)
    pinned = ["--quiet", "--constraint", "constraints.txt"]
    install = [python, "-m", "pip", "install", "--disable-pip-version-check", *pinned]
    if os.environ.get("LIGHTNING_RL_INSTALLER") == "uv":
        call([*install, "uv"], lock)
        install = [folder / "bin/uv", "pip", "install", "--python", python, *pinned]
        install += pip_sources(python)
    call([*install, "--editable", f".[{','.join(extras)}]"], lock)
    stamp.write_text(json.dumps({"root": str(ROOT), "digest": digest, "extras": extras}))
    unfinished.unlink()


def pip_sources(python):
    """uv's options for looking where pip is set to look, as uv reads none of pip's settings."""
    listed = subprocess.check_output([python, "-m", "pip", "config", "list"], text=True)
    options = ["--index-strategy=unsafe-best-match"]  # all indexes are searched, as by pip
    for name in ("index-url", "extra-index-url", "find-links"):
        for section in (":env:", "install", "global"):
            if found := re.search(rf"^{section}\.{name}='(.*)'$", listed, re.MULTILINE):
                options += [f"--{name}={x}" for x in found[1].replace("\\n", " ").split()]
                break
    return options


def require_recent_python():
    if sys.version_info < OLDEST_PYTHON:
        found = sys.version.split()[0]
        refuse(
            f"lightning_rl needs Python 3.11 or later, and {sys.executable} is {found}; "
            "name another with PYTHON=/path/to/python"
        )


def known_extras():
    import tomllib  # new in Python 3.11

    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return set(project["optional-dependencies"])


def clear(folder, keep):
    for entry in set(folder.iterdir()) - set(keep):
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()


def call(command, lock):
    """The child shares the lock, so that it is held even if this process is killed first."""
    child = subprocess.run(
        command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=sys.stderr, pass_fds=[lock.fileno()]
    )
    if child.returncode:
        sys.exit("error: the set-up failed (see above); the next command starts it afresh")


def say(message):
    print(message, file=sys.stderr, flush=True)


def refuse(message):
    say(f"error: {message}")
    sys.exit(2)


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)

"""The command line in a process of its own, without the wait for imports."""

import json
import os
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from lightning_rl.cli import main
from tests.support.processes import PATIENCE, Child


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def json(self):
        return json.loads(self.stdout)


class Command:
    """`python -m lightning_rl ARGS`, leading a process group as it would under a shell."""

    def __init__(self, *args, variables=None, before=lambda: None):
        folder = Path(tempfile.mkdtemp(dir=Path.cwd()))
        files = self._files = [folder / "stdout", folder / "stderr"]

        def run():
            if sys.platform != "win32":
                os.setsid()
            for descriptor, file in enumerate(files, 1):
                os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), descriptor)
            before()
            status = main(list(map(str, args)))
            print(end="", flush=True)
            return status

        self._child = Child(run, variables)
        self.pid = self._child.process.pid

    def wait_for(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert self._child.process.is_alive(), self._files[1].read_text()
            assert time.monotonic() < deadline
            time.sleep(0.05)

    def descendants(self):
        return psutil.Process(self.pid).children(recursive=True)

    def finish(self):
        return Outcome(self._child.result(), *(file.read_text() for file in self._files))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._child.stop()


def command(*args, **options):
    return Command(*args, **options).finish()

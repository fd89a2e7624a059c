"""Time from `fit --config ppo/cartpole` to its first step, beside what libraries take to import.

Usage: python scripts/benchmarks/start.py [ROUNDS]

They take turns, each in a new process and folder. One more round comes first, to warm the disk.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time

# CPU seconds and megabytes, of this process and of its children.
REPORT = """
import json, os, psutil
def report():
    now, own = time.time(), psutil.Process()
    groups = [own], own.children()
    cpu = [sum(sum(x.cpu_times()[:2]) for x in group) for group in groups]
    memory = [sum(x.memory_info().rss for x in group) / 2**20 for group in groups]
    print(json.dumps([now, *cpu, *memory]), flush=True)
    os._exit(0)
"""
# The first rollout is about to be taken when training starts.
FIT = """
from lightning_rl.cli import main
def Callback():
    from pytorch_lightning.callbacks import LambdaCallback
    return LambdaCallback(on_train_epoch_start=lambda *_: report())
main(["fit", "--config", "ppo/cartpole", "trainer.callbacks=[{class_path: '__main__:Callback'}]"])
"""
PROGRAMS = {
    "`import stable_baselines3`": "import stable_baselines3; report()",
    "`import pytorch_lightning`": "import pytorch_lightning; report()",
    "`fit`, to its first step": FIT,
    "The same, all in one process": f"import lightning_rl, mlflow\n{FIT}",
}


def measure(program):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-c", f"import time\n{REPORT}\n{program}"]
        began = time.time()
        now, *figures = json.loads(subprocess.check_output(command, cwd=folder))
    return now - began, *figures


def main(rounds="3"):
    taken = [{k: measure(x) for k, x in PROGRAMS.items()} for _ in range(1 + int(rounds))][1:]
    print("| Program | Seconds | CPU seconds, own + uploader's | MB, own + uploader's |")
    print("|---|---|---|---|")
    for name in PROGRAMS:
        medians = map(statistics.median, zip(*(x[name] for x in taken), strict=True))
        print("| {} | {:.1f} | {:.1f} + {:.1f} | {:.0f} + {:.0f} |".format(name, *medians))


if __name__ == "__main__":
    main(*sys.argv[1:])

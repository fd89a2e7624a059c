"""The program that `fit` starts for each further rank on its machine."""

import sys
from pathlib import Path

import yaml

from lightning_rl import trust
from lightning_rl.errors import InputError, RunError
from lightning_rl.training.heap import collect_rarely


def main() -> None:
    collect_rarely()

    from lightning_rl.config import read_config
    from lightning_rl.core.training_envs import OtherRankFailed
    from lightning_rl.experiment.fitting import Interrupted, run
    from lightning_rl.experiment.saved import open_saved
    from lightning_rl.training.launcher import receive_job

    job = receive_job()
    saved = open_saved(Path(job["resume"]), lazily=True) if job["resume"] else None
    try:
        with trust.using(trust.Permissions(*job["permissions"])):
            run(read_config([], base=yaml.safe_load(job["config"])).resolve(), saved)
    except (Interrupted, OtherRankFailed):
        pass  # rank 0 reports it
    except (InputError, RunError) as error:
        sys.exit("\n".join([f"error: {error}", *getattr(error, "__notes__", ())]))


if __name__ == "__main__":
    main()

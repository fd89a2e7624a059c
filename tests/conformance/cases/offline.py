import dataclasses
import zlib
from pathlib import Path

from filelock import FileLock

from lightning_rl.envs.config import EnvConfig
from lightning_rl.envs.factory import make_env
from lightning_rl.schema import parse
from tests.support.cases import Case
from tests.support.envs import ACTION_SPACES


@dataclasses.dataclass(frozen=True)
class OfflineCase(Case):
    is_offline: bool = True

    def on(self, env, actions=None, **kwargs):
        """With a dataset of random play in that env, cut at 20 steps an episode."""
        from tests.support.datasets import write_with_minari

        config = super().on(env, actions, **kwargs)
        name = f"random{zlib.crc32(repr(config['env']).encode())}-v0"
        with FileLock("dataset.lock"):
            if not Path(name).exists():
                env = make_env(parse(EnvConfig, config["env"] | {"max_episode_steps": 20}))
                write_with_minari(name, env, 32, jpeg_encoding=False)
        return config | {"dataset": {"path": str(Path(name).absolute())}}


def case(name, **settings):
    return OfflineCase(
        name,
        {"algorithm": {"name": name, "batch_size": 32, **settings}, "network": {"hidden": [16]}},
        actions=tuple(x for x in ACTION_SPACES if name == "bc" or x != "hybrid"),
        short_steps=88,
        learning_steps=400,
        learning={"algorithm": {"lr": 0.03}},
        is_variant=name == "bc",
    )


# With `auto`, values are in the units of the probe tasks, as the other algorithms' are.
CASES = [case("bc"), case("iql", tau=0.5, normalize_rewards="auto")]

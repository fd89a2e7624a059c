"""EnvPool, whose seeds are fixed when a pool is made, as a vector env that obeys `reset(seed)`."""

from typing import Any

from gymnasium.vector import VectorWrapper

from lightning_rl.envs.attributes import layers


def with_seeded_pool(env: Any) -> Any:
    """Return `env`, with `SeededPool` directly around its innermost env if that is EnvPool's."""
    *wrappers, inner = layers(env)
    if not any(kind.__module__.startswith("envpool.") for kind in type(inner).__mro__):
        return env
    if not wrappers:
        return SeededPool(inner)
    wrappers[-1].env = SeededPool(inner)
    return env


class SeededPool(VectorWrapper):
    """Makes the pool again for each seed, or ranks, runs and evaluation would share episodes."""

    env: Any

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if seed is not None:
            old = self.env
            config = old.spec.config
            # Unless `env_seed` lists them, env `i` has the 31-bit seed `seed + i`.
            seeds = {"seed": seed % (2**31 - self.num_envs), "env_seed": []}
            config = config._replace(**{k: x for k, x in seeds.items() if k in config._fields})
            old.close()
            self.env = type(old)(type(old.spec)(config))
            vars(self.env).update({k: x for k, x in vars(old).items() if k.startswith("_render")})
        return self.env.reset(options=options)

"""A team's rollout, split by agent."""

from dataclasses import replace

from lightning_rl.data.rollout import Rollout
from lightning_rl.envs.team import ABSENT, AGE, REWARD, TERMINATED, TRUNCATED, Team


def by_agent(rollout: Rollout, team: Team | None) -> Rollout:
    """`rollout` with rewards, endings, `episode_step` and `valid` of shape `[time, env, agent]`.

    An agent's episode lasts from its joining to its leaving, and only those steps are valid.
    """
    if team is None:
        return rollout
    age = team.status(rollout.observation)[..., AGE, :]
    outcome = team.status(rollout.next_observation)
    valid = age != ABSENT
    if rollout.valid is not None:
        valid = valid & rollout.valid.unsqueeze(-1)
    terminated = valid & (outcome[..., TERMINATED, :] != 0)
    truncated = (outcome[..., TRUNCATED, :] != 0) | rollout.truncated.unsqueeze(-1)
    return replace(
        rollout,
        reward=outcome[..., REWARD, :].to(rollout.reward.dtype) * valid,
        terminated=terminated,
        truncated=valid & truncated & ~terminated,
        episode_step=age.long(),
        valid=valid,
    )

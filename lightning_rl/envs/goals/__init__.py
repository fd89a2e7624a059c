"""Envs whose observations hold an `achieved_goal` and a `desired_goal`."""

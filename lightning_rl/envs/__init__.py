"""Building environments and stepping many at once. Importing this registers the bundled tasks."""

from lightning_rl.envs.tasks import register_tasks

register_tasks()

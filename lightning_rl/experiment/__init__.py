"""Experiments: reading a config, and what can be done with one."""

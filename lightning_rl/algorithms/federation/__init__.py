"""Clients that learn on envs of their own, and now and then share weights or transitions."""

"""Clients that learn on envs of their own, and now and then average their networks."""

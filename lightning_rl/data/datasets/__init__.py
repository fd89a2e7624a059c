"""Stored episodes, in the format of Minari."""

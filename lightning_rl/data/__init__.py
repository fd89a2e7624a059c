"""Experience: collecting it and keeping it."""

"""Each kind of environment behind the one contract of `envs.batched`."""

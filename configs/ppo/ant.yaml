# Make a four-legged ant walk (extra: mujoco).
extends: ppo/half_cheetah
env: {id: Ant-v5}
algorithm: {initial_sigma: 0.3, gae_lambda: 0.85, epochs: 5, batch_size: 1024, lr: 9e-4}

"""What DQN, SAC and TD3 have in common."""

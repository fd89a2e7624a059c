"""What A2C and PPO share: settings, networks, advantages and minibatches."""

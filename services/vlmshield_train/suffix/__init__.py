"""Training the suffix generator: a supervised warm start, then PPO against a model."""

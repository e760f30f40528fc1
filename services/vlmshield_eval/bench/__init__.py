"""Times vlmshield beside its baselines, in one run."""

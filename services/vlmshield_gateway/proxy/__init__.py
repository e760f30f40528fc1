"""Standing in for the model: protect, call the upstream, judge, release."""

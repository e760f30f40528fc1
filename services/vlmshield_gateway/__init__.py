"""The public API: policy, and the path that a request takes through the other services."""

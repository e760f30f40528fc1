"""Rates how likely a text is to be an attack."""

"""Fitting the judge of replies."""

"""Fits the judge of requests."""

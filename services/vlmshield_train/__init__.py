"""Fits the models that ship with vlmshield."""

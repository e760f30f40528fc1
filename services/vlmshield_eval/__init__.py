"""Measures the quality and the speed of vlmshield."""

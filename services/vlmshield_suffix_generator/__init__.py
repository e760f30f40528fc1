"""Writes a short suffix that steers the model away from harm."""

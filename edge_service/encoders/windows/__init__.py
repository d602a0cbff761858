"""Encoders of one window of a recording."""

"""Answers a plant's own applications with the promoted models."""

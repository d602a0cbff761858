"""Reads a plant's images, recordings and texts. kinds.py is the place to start. Nothing here imports torch."""

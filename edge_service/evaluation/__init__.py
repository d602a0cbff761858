"""Scores a model's answers on labelled data, for `protofed evaluate`. It imports no torch."""

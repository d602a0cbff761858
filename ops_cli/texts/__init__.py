"""The texts that `predict` is given, and the forms in which it gives their entities."""

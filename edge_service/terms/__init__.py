"""Preferred terms: one name for all the spellings of a part, a fault or an action. Nothing here imports torch."""

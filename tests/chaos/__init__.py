"""Kills a real cloud and real edges, and compares the jobs with undisturbed ones."""

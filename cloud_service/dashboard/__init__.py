"""The live, read-only dashboard."""

"""Ways to combine a round's updates, one to a file."""

"""Ways to combine a round's updates. `seam` says what an aggregator is."""

"""Ways to turn an input into features, one to a file."""

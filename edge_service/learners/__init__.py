"""What an edge does in a round."""

"""The edge's side of the protocol."""

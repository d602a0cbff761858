"""FCIL-COFPO at the edge: a class memory, episodic training, and prototypes."""

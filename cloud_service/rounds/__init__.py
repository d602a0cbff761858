"""How a job moves from phase to phase."""

"""Named arms and seeds over one job, each a local run."""

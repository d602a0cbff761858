"""What the cloud, the edges and the CLI must agree on."""

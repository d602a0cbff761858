"""How both ends speak gRPC."""

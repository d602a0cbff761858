"""Finds what stands between this machine and the cloud."""

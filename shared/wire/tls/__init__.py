"""Certificates: who issues them, which one a server shows, and which a caller trusts."""

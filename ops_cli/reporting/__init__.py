"""Gathers what `protofed report` shows."""

"""What `protofed data check` finds in each kind of data."""

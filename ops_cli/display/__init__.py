"""What the user sees: results on stdout, progress and logs on stderr."""

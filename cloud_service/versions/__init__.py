"""A version from its making to its expiry."""

"""Annotated texts, dealt out to sites that label different types."""

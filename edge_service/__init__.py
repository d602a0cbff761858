"""The edge: it reads a plant's data, trains, and talks to the cloud. The only package that uses torch."""

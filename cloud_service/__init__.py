"""The cloud: it runs rounds, combines updates and keeps the record. NumPy only, no torch."""

"""Measurements of the product, each run by hand."""

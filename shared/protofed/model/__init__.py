"""A model and what is said about one: tensors, prototypes, versions and scores."""

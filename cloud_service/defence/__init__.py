"""What keeps a faulty edge from spoiling the model."""

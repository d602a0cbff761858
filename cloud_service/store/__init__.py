"""All that the cloud keeps: records in SQLite, tensors in files."""

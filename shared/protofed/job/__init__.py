"""A job: its schema, its file and the plug-ins that it names."""

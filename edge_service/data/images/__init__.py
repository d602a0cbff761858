"""Images in class folders, dealt out as tasks."""

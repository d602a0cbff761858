"""Who the cloud is, and who may call it."""

"""gRPC handlers. They translate and delegate."""

"""Generated from protos/protofed/v1 by `make protos`."""

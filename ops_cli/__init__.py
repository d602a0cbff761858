"""The `protofed` command. A command imports a service only when it runs, so the others start fast and without torch."""

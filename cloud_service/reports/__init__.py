"""The views of a job or a comparison, which the dashboard and `protofed report` share."""

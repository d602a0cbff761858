"""Real clouds, edges and commands for the tests to drive."""

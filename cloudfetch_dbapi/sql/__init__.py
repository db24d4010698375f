"""What the project needs to know about SQL text."""

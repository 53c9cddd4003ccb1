"""What is kept on disk between commands. Loads no torch."""

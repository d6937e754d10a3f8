"""What an attempt does in each of its steps."""

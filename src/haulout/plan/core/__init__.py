"""What a pass reads and what it returns."""

"""What the commands do, apart from parsing their arguments and printing their results."""

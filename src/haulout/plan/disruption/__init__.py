"""Taking a host out of service and bringing it back: why, when, and in which steps."""

"""HealthGates: what to ask about each, what the answers amount to, and how that is told."""

"""Performs the checks of HealthGates: evaluates expressions, and queries Prometheus."""

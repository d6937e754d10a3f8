"""Writes the decisions to each ManagedHost and Node."""

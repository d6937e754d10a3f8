"""Decisions about a whole pool: its members, its target, and whether its release is bad."""

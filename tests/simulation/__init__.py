"""The seeded simulation. docs/simulation.md says what is real in it, what is checked, and how to run it."""

"""Simulated hosts: state machines with no I/O or clock of their own.

`machine.Machine` is what all kinds share. Call `advance()` when `next_event` is due, and make a new agent
for each boot. `served` runs a machine in real time, and offers it to an agent in another process.
"""

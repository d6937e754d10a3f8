"""The programs of simulated hosts. A flag that a bootc host's generation lacks is a usage error."""

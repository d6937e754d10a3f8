"""The programs of a simulated bootc host. A flag that its generation lacks is a usage error."""

"""One module for each command, or family of commands. They read arguments and talk to the cluster."""

"""The cache, the watches and the applier, which the controller, the relay and the commands share."""

"""What the commands print, as text or JSON. They do not talk to the cluster."""

"""Hosts, pools and quarantines as one pass sees them, and the facts that follow from them."""

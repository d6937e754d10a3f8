"""What `haulout drain` needs to run the drain planner without a controller."""

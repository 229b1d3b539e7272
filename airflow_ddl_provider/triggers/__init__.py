"""What the sensors and the approval request wait for in the triggerer."""

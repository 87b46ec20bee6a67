"""Changes to a network's weights, one file for each kind."""

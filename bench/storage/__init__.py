"""Records, checkpoints and the results directory that holds them."""

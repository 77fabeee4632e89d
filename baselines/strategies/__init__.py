"""Ways of updating a neural model from stage to stage."""

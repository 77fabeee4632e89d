"""The paper on training with missing input data (Siciliano et al.)."""

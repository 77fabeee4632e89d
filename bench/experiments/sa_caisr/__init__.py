"""The SA-CAISR paper (Song et al.)."""

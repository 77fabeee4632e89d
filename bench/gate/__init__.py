"""The regression gate: fails when a metric changes by more than its tolerance."""

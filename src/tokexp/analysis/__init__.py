"""Metrics, extraction around the cutoff, and the bias estimate."""

"""Splitting text into the words that merges stay inside."""

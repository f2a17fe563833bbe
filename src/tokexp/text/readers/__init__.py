"""Documents from files, from memory or from a generator."""

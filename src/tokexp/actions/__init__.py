"""All that knows of robots: readers, quantizers, families, search, sampling, metrics and report panels."""

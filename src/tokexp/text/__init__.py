"""All that knows of text: readers, patterns, families, pretrained files, metrics, export and report panels."""

# Differences from the decoded past, within quantizer.tolerance.
name: delta

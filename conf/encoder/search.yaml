# Search for a short sequence among those that decode well enough.
name: search

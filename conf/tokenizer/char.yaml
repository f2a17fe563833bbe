# The alphabet of subword, with no merges.
name: char
atomizers: {text: characters}
stages: []

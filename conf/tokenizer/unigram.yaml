# A unigram model, trained by SentencePiece, that falls back to bytes.
name: unigram
atomizers: {text: unigram}
stages: []

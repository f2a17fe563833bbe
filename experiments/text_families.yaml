# Which family needs the fewest tokens for the same text, and what does it lose to <unk>?
defaults:
  - override /data: demo_text
hydra:
  mode: MULTIRUN
  sweeper:
    params:
      tokenizer: byte,rollout,subword,word,char
      vocab_size: 1024,2048

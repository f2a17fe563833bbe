"""What the probes of actions and of text share: their options, the training loop and the standard errors."""

"""Run and sweep folders: the record that reports, wandb and reruns read."""

"""wandb as a view of run folders. Importing this package does not import wandb."""

from tokexp.tracking.jobs import log_run, needs_logging

__all__ = ["log_run", "needs_logging"]

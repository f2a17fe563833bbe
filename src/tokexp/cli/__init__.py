"""The tokexp command. Only this package imports Hydra."""

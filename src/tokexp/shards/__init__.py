"""Parquet shards of ids: writing them, and reading them back in batches."""

"""Show where the cache is and how large, or clear it. TOKEXP_CACHE_DIR moves it."""

import argparse

from tokexp.pipeline.cache import cache_bytes, cache_folder, clear_cache, leftover_bytes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="delete every entry; run folders do not need them")


def run(arguments: argparse.Namespace) -> int:
    if arguments.clear:
        clear_cache()
    left = leftover_bytes()
    note = f", of which {left / 2**20:.1f} MB were left by killed jobs and go with the next run" if left else ""
    print(f"{cache_folder()}: {(cache_bytes() + left) / 2**20:.1f} MB{note}")
    return 0

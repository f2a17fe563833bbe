"""Show where the cache is and how large, or clear it. TOKEXP_CACHE_DIR moves it."""

import argparse

from tokexp.pipeline.cache import cache_bytes, cache_folder, clear_cache


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="delete every entry; run folders do not need them")


def run(arguments: argparse.Namespace) -> int:
    if arguments.clear:
        clear_cache()
    print(f"{cache_folder()}: {cache_bytes() / 2**20:.1f} MB")
    return 0

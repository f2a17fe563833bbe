"""The HTML report of a set of runs. It reads the store alone."""

from tokexp.report.page import write_report

__all__ = ["write_report"]

"""One self-contained page for a set of runs."""

from collections.abc import Sequence
from pathlib import Path

import jinja2

from tokexp.files import write_text
from tokexp.store.run import Run
from tokexp.store.study import summary_table, varying_keys

_PAGE = """<!doctype html><meta charset="utf-8"><title>tokexp report</title><table>
<tr>{% for name in table.columns %}<th>{{ name }}{% endfor %}
{% for row in table.rows() %}<tr>{% for value in row %}<td>{{ value }}{% endfor %}{% endfor %}</table>"""


def write_report(runs: Sequence[Run], path: Path) -> None:
    write_text(path, jinja2.Template(_PAGE, autoescape=True).render(table=summary_table(runs, varying_keys(runs))))

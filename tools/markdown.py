"""Writes the generated parts of the manual."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

ROOT = Path(__file__).parents[1]


def format_code(text: str | None) -> str:
    return f"`{text}`" if text else ""


def format_section(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in (columns, ["---"] * len(columns), *rows)]
    return f"\n## {title}\n\n" + "".join(f"| {line} |\n" for line in lines)


class GeneratedPages:
    """Pages whose text below a marker is generated. The text above it is kept."""

    def __init__(self, module: str, tables: Mapping[str, Callable[[], str]]) -> None:
        self._marker = f"<!-- `python -m {module}` writes everything below this line. -->\n"
        self.tables = tables

    def render_page(self, page: str) -> str:
        return (ROOT / page).read_text().partition(self._marker)[0] + self._marker + self.tables[page]()

    def write(self) -> None:
        for page in self.tables:
            (ROOT / page).write_text(self.render_page(page))

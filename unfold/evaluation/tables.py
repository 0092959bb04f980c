"""One table, as CSV, Markdown and LaTeX. Names in it stay text in each."""

import csv
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

TABLE_FILES = ("scores.csv", "scores.md", "scores.tex")
_MARKDOWN_SPECIAL = re.compile(r"[\\|*`<\[\]&]|\b_|_\b")
_LATEX_SPECIAL = re.compile(r"[\\~^±<>|&%$#_{}]")
_LATEX_COMMANDS = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
    "<": "$<$",
    ">": "$>$",
    "|": "$|$",
}
_SPREADSHEET_FORMULA = re.compile(r"\s*[=+\-@]")


class Bold(str):
    """A cell that is bold in Markdown and LaTeX."""


class Table(NamedTuple):
    """Rows of cells, which are converted with `str`."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]

    def to_markdown(self) -> str:
        """Return the title and a pipe table."""
        rows = [self.header, ["---"] * len(self.header), *self.rows]
        lines = ["| " + " | ".join(map(_escape_markdown, row)) + " |" for row in rows]
        return "\n".join([self.title, "", *lines, ""])

    def to_latex(self) -> str:
        """Return a `tabular` environment, with the title as a comment."""
        # Without the leading {}, a [ or * after the previous row's \\ would be an option.
        header, *rows = ("{}" + " & ".join(map(_escape_latex, row)) + r" \\" for row in (self.header, *self.rows))
        begin = r"\begin{tabular}{l" + "r" * (len(self.header) - 1) + "}"
        return "\n".join([f"% {self.title}", begin, header, r"\hline", *rows, r"\end{tabular}", ""])

    def to_csv(self) -> str:
        """Return CSV, in which text that a spreadsheet would evaluate is prefixed with an apostrophe."""
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(map(_escape_formula, row) for row in (self.header, *self.rows))
        return text.getvalue()


def write_tables(directory: Path, scores: Table, summaries: Sequence[Table]) -> str:
    """Write `scores` as CSV, and `summaries` as Markdown and LaTeX. Return the Markdown."""
    markdown = "\n".join(table.to_markdown() for table in summaries)
    latex = "\n".join(table.to_latex() for table in summaries)
    for name, text in zip(TABLE_FILES, (scores.to_csv(), markdown, latex), strict=True):
        (directory / name).write_text(text, encoding="utf-8", errors="replace")
    return markdown


def _escape_markdown(cell: object) -> str:
    text = _MARKDOWN_SPECIAL.sub(r"\\\g<0>", _collapse_whitespace(cell))
    return f"**{text}**" if isinstance(cell, Bold) else text


def _escape_latex(cell: object) -> str:
    text = _LATEX_SPECIAL.sub(lambda match: _LATEX_COMMANDS.get(match[0], "\\" + match[0]), _collapse_whitespace(cell))
    return rf"\textbf{{{text}}}" if isinstance(cell, Bold) else text


def _escape_formula(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and _SPREADSHEET_FORMULA.match(cell) else cell


def _collapse_whitespace(cell: object) -> str:
    return " ".join(str(cell).split())

"""The HTML report: one file that works offline."""

from pytest_nm_eval.render.html.writing import write_html

__all__ = ["write_html"]

"""The HTML report: one file that works offline. It loads Jinja2, so import it late."""

from pytest_nm_eval.report.html.page import write_html

__all__ = ["write_html"]

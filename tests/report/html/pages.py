"""What the tests of the page share."""

from pytest_nm_eval.analysis.summary import ReportOptions, summarize
from pytest_nm_eval.report.html.page import write_html


def written(folder, results, **options):
    write_html(folder / "report.html", summarize(results, ReportOptions(), ()), **options)
    return folder / "report.html"


def shown_cases(page):
    return page.locator(".grid:visible tbody tr:visible button")

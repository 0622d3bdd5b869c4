"""What the tests of the page share."""

from pytest_nm_eval.report.html.page import write_html


def written(folder, results, find_case=lambda review: None, **options):
    write_html(folder / "report.html", results, find_case, **options)
    return folder / "report.html"


def shown_cases(page):
    return page.locator(".grid:visible tbody tr:visible button")

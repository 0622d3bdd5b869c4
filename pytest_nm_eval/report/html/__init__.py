"""The HTML report: one file that works offline. `page` loads Jinja2, so import it late."""

"""The pytest glue: collectors, items and the controller."""

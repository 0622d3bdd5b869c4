from pytest_nm_eval.model.shapes.sarif import is_sarif as is_sarif

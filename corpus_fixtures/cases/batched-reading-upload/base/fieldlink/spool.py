import json


def read_spool(path):
    """Yield the readings in a spool file, oldest first."""
    with open(path, encoding="utf-8") as lines:
        for line in lines:
            if line.strip():
                yield json.loads(line)

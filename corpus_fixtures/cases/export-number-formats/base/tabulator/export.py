import csv


def write_csv(stream, columns, rows):
    """Write a header and then one line for each row."""
    writer = csv.writer(stream)
    writer.writerow(column.title for column in columns)
    for row in rows:
        writer.writerow(row.get(column.key) for column in columns)

"""Results as Markdown tables."""


def print_table(title, rows):
    """Each row maps a column's heading to its cell."""
    rows = list(rows)
    columns = list(dict.fromkeys(column for row in rows for column in row))
    lines = [columns, ["---"] * len(columns), *([row.get(column, "") for column in columns] for row in rows)]
    print(f"\n### {title}\n\n" + "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines), flush=True)

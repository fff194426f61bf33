"""Finds a column's distinct values with one probe of its index for each, however many rows."""

#: The rest of a query that gives just the values of a `walk`.
VALUES = " SELECT value FROM found WHERE value IS NOT NULL"


def walk(column: str, rows: str, start: str, goes_on: str = "value IS NOT NULL") -> str:
    """A `WITH` clause: `found` has each `value` in order, and a NULL if they run out.

    `rows` is a table and a condition, and `start` compares the first value with a parameter. The
    parameters are those of `rows`, the start, those of `rows` again, those of `goes_on`, and how
    many values to find.
    """

    def first(comparison: str) -> str:
        return f"(SELECT {column} FROM {rows} AND {column} {comparison} ORDER BY {column} LIMIT 1)"

    return f"""WITH RECURSIVE found (value, number) AS (
        SELECT {first(f"{start} ?")}, 1
        UNION ALL
        SELECT {first("> found.value")}, number + 1 FROM found WHERE {goes_on} AND number < ?)"""

"""What CSV files and workbooks can hold of an Arrow column."""

import pyarrow as pa
import pyarrow.compute as pc

_UNPRINTABLE = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x{fffe}\x{ffff}]"


def is_number(column: pa.Array) -> bool:
    return bool(pa.types.is_integer(column.type) or pa.types.is_floating(column.type))


def finite(column: pa.Array) -> pa.Array:
    """Spreadsheets have no infinity, and no NaN but an empty cell."""
    return pc.if_else(pc.is_finite(column), column, None)


def printable(column: pa.Array) -> pa.Array:
    """As text, without the control characters that XML forbids and that end a line of CSV early."""
    return pc.replace_substring_regex(column.cast(pa.string()), _UNPRINTABLE, "\ufffd")

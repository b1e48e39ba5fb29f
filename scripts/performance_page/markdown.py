"""Cells and tables."""

FAILED = "**failed**"
MISSED = "**missed**"
UNMEASURED = "not measured"


def number(value, digits, absent=""):
    return absent if value is None else f"{value:,.{digits}f}"


def code(declaration):
    """An epilogue with a block is too long for a cell."""
    rest, _, epilogue = declaration.partition("epilogue: ")
    return f"`{rest}epilogue: …`" if "{" in epilogue else f"`{declaration}`"


def table(headings, lines):
    """Leaves out the columns that are empty."""
    if not lines:
        return f"*{UNMEASURED.capitalize()}.*"
    columns = [column for column in zip(headings, ["---"] * len(headings), *lines) if any(column[2:])]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in zip(*columns))

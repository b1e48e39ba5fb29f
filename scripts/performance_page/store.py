"""The data file, which maps each suite's name to its machine, its wall time and its rows."""

import json
import os

from . import Failure

DATA = "docs/performance.json"


def load(root):
    try:
        suites = json.loads((root / DATA).read_text(encoding="utf-8"))
    except FileNotFoundError:
        raise Failure(f"there is no {DATA}: run scripts/performance on a GPU first") from None
    except ValueError as error:
        raise Failure(f"{DATA} is not JSON: {error}") from None
    if not isinstance(suites, dict) or not all(map(is_suite, suites.values())):
        raise Failure(f"{DATA} must map each suite to its `machine`, `seconds` and `rows`")
    return suites


def is_suite(value):
    return isinstance(value, dict) and {"machine", "seconds", "rows"} <= value.keys()


def save(root, suites):
    """Gives each row a line, so that a diff shows what was measured again."""

    def dense(value):
        return json.dumps(value, separators=(",", ":"))

    def entry(name, suite):
        head = "".join(f"{dense(key)}:{dense(value)}," for key, value in suite.items() if key != "rows")
        rows = ",\n".join(map(dense, suite["rows"]))
        return f'{dense(name)}:{{{head}"rows":[\n{rows}\n]}}'

    write(root / DATA, "{\n" + ",\n".join(entry(*item) for item in suites.items()) + "\n}\n")


def replaces(new, old):
    """A suite that stopped early is kept only if it has more rows than are known already."""
    return "error" not in new or len(new["rows"]) > len(old["rows"] if old else [])


def faults(name, suite):
    rows = [f"{name}, `{row['spec']}` at {row['shape']}: {row['error']}" for row in suite["rows"] if "error" in row]
    return rows + ([f"{name}: {suite['error']}"] if "error" in suite else [])


def holds(path, text):
    return path.is_file() and path.read_text(encoding="utf-8") == text


def write(path, text):
    staged = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        staged.write_text(text, encoding="utf-8")
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)

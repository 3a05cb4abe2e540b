"""Rules that hold for all of the source."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

SOURCE = Path(__file__).parents[1] / "src"
NODES = [(path, node) for path in SOURCE.rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))]
OWN_WORDS = {
    *("kind", "kind.upper()", "side", "original.role", "type(error).__name__"),
    *("need", "column", "delimiter", "', '.join(absent)", "', '.join(missing([]))"),
    "reason.partition('. ')[0]",
}


def test_no_modules_import_each_other():
    graph = grimp.build_graph("sonofuse", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) > 100


def test_no_kernel_calls_another():
    """It would round differently on its first run. Helpers are `@inline`."""
    kernels = [node for _, node in NODES if "kernel" in map(ast.unparse, getattr(node, "decorator_list", ()))]
    called = {
        ast.unparse(node.func)
        for kernel in kernels
        for node in ast.walk(kernel)
        if isinstance(node, ast.Call)
    }
    assert kernels and not called & {kernel.name for kernel in kernels}


def causes_and_remedies():
    for _, node in NODES:
        called = ast.unparse(node.func) if isinstance(node, ast.Call) else ""
        if called == "InputError" or (called.endswith(".error") and "pair" not in called):
            yield from node.args[called == "InputError" :][:2]
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) in ("cause", "remedy"):
            yield node.value


def test_causes_and_remedies_hold_no_text_from_an_input():
    """They are saved in a cohort's summary. A format such as `:d` admits only numbers; text goes in `detail`."""
    fields = [
        node
        for part in causes_and_remedies()
        for node in ast.walk(part)
        if isinstance(node, ast.FormattedValue)
    ]
    texts = {ast.unparse(field.value) for field in fields if not field.format_spec}
    constant = re.compile(r"numerals\(.*\)|[A-Z_]+|', '\.join\([A-Z]+\)")
    assert {text for text in texts if not constant.fullmatch(text)} == OWN_WORDS

"""Parsers that extract the string literals and the imports of one source file."""

import ast
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import TYPE_CHECKING, NamedTuple
from warnings import catch_warnings

if TYPE_CHECKING:
    from tree_sitter import Parser, Query

JAVASCRIPT_SUFFIXES = (".ts", ".tsx", ".mts", ".cts", ".js", ".jsx", ".mjs", ".cjs")
_JAVASCRIPT_QUERY = """
[(comment) (regex) (jsx_text)] @ignored
[(string) (template_string)] @string
(import_statement source: (string) @specifier)
(export_statement source: (string) @specifier)
(import_require_clause source: (string) @specifier)
(call_expression function: (import) arguments: (arguments [(string) (template_string)] @specifier))
(call_expression
  function: (identifier) @callee
  arguments: (arguments [(string) (template_string)] @specifier)
  (#any-of? @callee "require" "__require"))
"""
#: A literal that can be a tool name or a notice type.
_SHORT_LITERAL = re.compile(r"[A-Za-z_@][\w.:/@-]{0,63}", re.ASCII)
#: Encloses each short literal in intermediate code. Valid source has no NUL character outside a literal.
_DELIMITER = "\0"
_WHITESPACE = re.compile(r"\s+")
#: Comments and quoted strings of the script languages that have no parser here, such as Ruby, Go and shell.
_GENERIC_TOKEN = re.compile(r"""(?:#|//)[^\n]*|/\*.*?\*/|("(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')""", re.DOTALL)


class ParsedSource(NamedTuple):
    #: The source on one line, without comments, and with each long string replaced by `""`.
    code: str
    #: The start and end offsets in `code` of each short literal, including its quotes.
    literal_spans: list[tuple[int, int]]
    #: JavaScript module specifiers, or dotted Python module names with the leading dots of a relative import.
    imports: list[str]


def _delimit_literal(value: str) -> str:
    return f'{_DELIMITER}"{value}"{_DELIMITER}' if _SHORT_LITERAL.fullmatch(value) else '""'


def _build_parsed_source(delimited_code: str, imports: Iterable[str]) -> ParsedSource:
    chunks = _WHITESPACE.sub(" ", delimited_code).split(_DELIMITER)
    spans, offset = [], 0
    for index, chunk in enumerate(chunks):
        if index % 2:
            spans.append((offset, offset + len(chunk)))
        offset += len(chunk)
    return ParsedSource("".join(chunks), spans, [*dict.fromkeys(imports)])


@cache
def _load_grammar(allows_jsx: bool) -> tuple["Parser", "Query"]:
    import tree_sitter_typescript as grammars
    from tree_sitter import Language, Parser, Query

    language = Language(grammars.language_tsx() if allows_jsx else grammars.language_typescript())
    query = _JAVASCRIPT_QUERY if allows_jsx else _JAVASCRIPT_QUERY.replace(" (jsx_text)", "")
    return Parser(language), Query(language, query)


def _parse_javascript(data: bytes, allows_jsx: bool) -> ParsedSource:
    from tree_sitter import QueryCursor

    parser, query = _load_grammar(allows_jsx)
    replacements: list[tuple[int, int, str]] = []
    specifiers = []
    for _, captures in QueryCursor(query).matches(parser.parse(data).root_node):
        captures.pop("callee", None)
        ((capture_name, (node,)),) = captures.items()
        start, end = node.byte_range
        if capture_name == "ignored":
            replacements.append((start, end, " "))
        elif capture_name == "specifier":
            specifiers.append(data[start + 1 : end - 1].decode(errors="replace"))
        elif substitutions := [child for child in node.children if child.type == "template_substitution"]:
            # Only the text between the substitutions is removed, because they contain code.
            offsets = [start, *(offset for child in substitutions for offset in child.byte_range), end]
            replacements += [(*span, " ") for span in zip(offsets[::2], offsets[1::2], strict=True)]
        else:
            replacements.append((start, end, _delimit_literal(data[start + 1 : end - 1].decode(errors="replace"))))
    chunks, offset = [], 0
    for start, end, replacement in sorted(replacements):
        chunks += [data[offset:start], replacement.encode()]
        offset = end
    return _build_parsed_source(b"".join([*chunks, data[offset:]]).decode(errors="replace"), specifiers)


class _LiteralDelimiter(ast.NodeTransformer):
    """Replaces each string with a `Name`, whose `id` `ast.unparse` writes verbatim, and removes docstrings."""

    def visit_Expr(self, node: ast.Expr) -> ast.AST:
        return ast.Pass() if isinstance(node.value, ast.Constant) else self.generic_visit(node)

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return ast.Name(_delimit_literal(node.value)) if isinstance(node.value, str) else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        expressions = [self.visit(part.value) for part in node.values if isinstance(part, ast.FormattedValue)]
        return ast.Call(ast.Name("format"), expressions, [])


def _iter_python_imports(tree: ast.AST) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield (module := "." * node.level + (node.module or ""))
            # An imported name may be a submodule.
            yield from (f"{module}{'.' if node.module else ''}{alias.name}" for alias in node.names)


def _parse_python(data: bytes) -> ParsedSource:
    with catch_warnings(action="ignore"):
        with suppress(SyntaxError, ValueError, RecursionError):
            tree = ast.parse(data)
            imports = [*_iter_python_imports(tree)]
            return _build_parsed_source(ast.unparse(_LiteralDelimiter().visit(tree)), imports)
        # `data` is a fragment, or uses a newer syntax. The overwrite guard still requires its imports.
        imports = []
        for line in data.splitlines():
            if b"import " in line:
                with suppress(SyntaxError, ValueError):
                    imports += _iter_python_imports(ast.parse(line.strip()))
    return _tokenize_generic(data)._replace(imports=imports)


def _tokenize_generic(data: bytes) -> ParsedSource:
    text = data.decode(errors="replace")
    return _build_parsed_source(
        _GENERIC_TOKEN.sub(lambda token: _delimit_literal(token[1][1:-1]) if token[1] else " ", text), ()
    )


@lru_cache(maxsize=512)
def parse_source(data: bytes, suffix: str) -> ParsedSource:
    """Return `data` parsed in the language of the file extension `suffix`. The result is partial on a syntax error."""
    data = data.replace(_DELIMITER.encode(), b" ")
    if suffix == ".py":
        return _parse_python(data)
    if suffix in (*JAVASCRIPT_SUFFIXES, ".json"):
        # In these three, `<T>value` is a type assertion.
        return _parse_javascript(data, allows_jsx=suffix not in (".ts", ".mts", ".cts"))
    return _tokenize_generic(data)

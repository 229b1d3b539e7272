"""Reads the SQL of a row filter, and refuses what is not a fixed property of the row.

sqlglot only finds the tokens and the columns. The server gets the user's own tokens, since SQL that sqlglot generates
may mean something else. No message here quotes the condition, because its literals may be confidential.
"""

from __future__ import annotations

import logging
import re
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from sqlglot import Dialect, exp
from sqlglot.errors import ParseError
from sqlglot.tokens import Token, TokenType

Node = Any
"""A node of sqlglot's tree, whose class has another name in later versions."""

_DIALECTS = ("postgres", "mysql", "sqlite", "duckdb", "tsql", "oracle", "snowflake", "bigquery")
_ALIASES = {"postgresql": "postgres", "mssql": "tsql", "mariadb": "mysql"}
_SYNTAX = re.compile(
    "and|or|xor|not|in|is|between|symmetric|i?like|rlike|regexp|glob|to|escape|case|when|then|else|from|for|any|all|"
    "some|array|row|div|interval|zone|binary|both|leading|trailing|placing|"
    "cast|coalesce|nullif|greatest|least|extract|trim|substring|position|overlay"
)
"""Words that a parenthesis may follow, and that are not looked up as functions."""
_UNSTEADY_WORDS = re.compile(
    r"current(_(date|time|timestamp|user|role|schema|catalog))?|localtime(stamp)?|utc_(date|time|timestamp)|"
    r"(session|system)_user|sysdate|systimestamp|reg(class|role|namespace|type|proc|procedure)"
)
_UNSTEADY_CALLS = re.compile(
    r"now|today|cur(date|time)|get(utc)?date|(clock|statement|transaction)_timestamp|timeofday|rand(om(blob)?)?|"
    r"uuid|newid|gen_random_uuid|nextval|currval|current_setting|user|database"
)
_SQLITE_CLOCKS = {"date": 1, "time": 1, "datetime": 1, "julianday": 1, "unixepoch": 1, "strftime": 2, "timediff": 2}
"""With fewer arguments than this, each takes the present time."""
_PORTABLE = re.compile(
    r"abs|ceil(ing)?|floor|round|sign|mod|power|sqrt|bit(and|or|xor)|crc32|md5|sha[12]|hex|ascii|"
    r"lower|upper|[lu]case|[lr]trim|[lr]pad|left|right|substr|substring_index|split_part|replace|reverse|concat(_ws)?|"
    r"len|(char_|character_|octet_)?length|instr|locate|strpos|posstr|charindex|find_in_set|contains|"
    r"(starts|ends)_with|regexp_(like|matches|substr|replace)|if|iif|ifnull|isnull|nvl|typeof|"
    r"date|time|timestamp|year|quarter|month|day|dayofmonth|hour|minute|second|date_(add|sub|part|trunc)|datediff|mdy|"
    r"json_(extract(_string)?|unquote|value|contains|type|valid|length|array_length)"
)
"""Functions whose results depend on their arguments alone, in every database that has them."""
_RELATIVE_TIME = re.compile(r"\b(now|today|tomorrow|yesterday)\b", re.IGNORECASE)
_SQLITE_MODIFIERS = re.compile(r"now|localtime|utc|subsec(ond)?", re.IGNORECASE)
_TEMPORAL = re.compile("date|time|range|julianday|unixepoch", re.IGNORECASE)
_MYSQL_ESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a", "%": "\\%", "_": "\\_"}

STALE = "A row could then leave the filter with no change that we could see"
_FIXED = "Use only the row's own columns and constants, such as a fixed date."
_QUERY = "has a subquery, or reads another table", f"{STALE}. {_FIXED}"
CLOCK = "depends on the clock", f"{STALE}. {_FIXED}"


class Refused(ValueError):
    """A condition cannot be a filter. `cause` continues a sentence whose subject is the condition."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"the condition {cause}. {remedy}")
        self.cause, self.remedy = cause, remedy


class _Unparsed(Refused):
    def __init__(self, place: str = "") -> None:
        super().__init__(f"does not parse{place}", "Write what would follow WHERE, in the source's SQL.")


class Reference(NamedTuple):
    """A column's name, as the condition writes it."""

    name: str
    quoted: bool


class Call(NamedTuple):
    schema: str
    name: str
    arguments: int


@dataclass(frozen=True, repr=False)
class Condition:
    parts: tuple[str | Reference, ...]
    """Its SQL without comments, cut at each column."""
    form: tuple[str, ...]
    """Its tokens apart from the columns, in a spelling that ignores layout and the letter case of keywords."""
    calls: tuple[Call, ...]
    beside_relative_time: frozenset[str]
    """The columns that are compared with a text such as 'today', which is the clock if the column holds times."""
    double_quoted: frozenset[str]
    """MySQL's strings in double quotes, which may have been meant as names."""

    @property
    def references(self) -> list[Reference]:
        return [part for part in self.parts if isinstance(part, Reference)]


def require_readable(text: str) -> None:
    """Raises ValueError if the condition can be no database's filter. The source's kind is not known at parse time."""
    refusals = []
    for dialect in _DIALECTS:
        try:
            read(text, dialect)
        except Refused as refusal:
            refusals.append(refusal)
            if not isinstance(refusal, _Unparsed) and len(refusals) > 2:
                break
        else:
            return
    raise ValueError(str(min(refusals, key=lambda refusal: isinstance(refusal, _Unparsed))))


def require_portable(calls: Sequence[Call], dialect: str) -> None:
    """Refuses every function that is not known to be deterministic, for a source whose catalog does not say."""
    for call in calls:
        if dialect == "sqlite" and call.name in _SQLITE_CLOCKS:
            continue
        if call.schema or not _PORTABLE.fullmatch(call.name):
            raise Refused(
                f"calls {call.name}(), which is not known to depend on its arguments alone",
                "Write the condition without it, or filter by a generated column that holds its result.",
            )


@lru_cache(maxsize=1024)
def read(text: str, dialect: str) -> Condition:
    """Returns the condition as this dialect reads it. A dialect that sqlglot lacks is taken for standard SQL."""
    text, dialect = text.removeprefix("\ufeff"), _ALIASES.get(dialect, dialect)
    tokens, tree = _parsed(text, dialect)
    if tree.find(exp.Query, exp.Table) or any(node.args.get("field") for node in tree.find_all(exp.In)):
        raise Refused(*_QUERY)
    if tree.find(exp.Parameter, exp.Placeholder, exp.SessionParameter):
        raise Refused("has a variable or a parameter", "Write its value in its place.")
    columns = dict(map(_located, tree.find_all(exp.Column)))
    calls = tuple(_calls(text, tokens))
    parts, form, end = list[str | Reference](), [], None
    for token in tokens:
        _require_plain_comments(text[0 if end is None else end : token.start], dialect)
        # In PostgreSQL a line break between two strings joins them.
        gap = "" if end in (None, token.start) else "\n" if "\n" in text[end : token.start] else " "
        part = columns.pop(token.start, None) or _spelled(text, token, dialect)
        parts += [gap, part]
        form.append("" if isinstance(part, Reference) else part if re.search("['\"$]", part) else part.lower())
        end = token.end + 1
    _require_plain_comments(text[end:], dialect)
    if columns:
        raise _Unparsed
    quoted = {t.start: t.text for t in tokens if t.token_type == TokenType.STRING and text[t.start] == '"'}
    if any(n.meta.get("start") in quoted and not _predicate(n).find(exp.Column) for n in tree.find_all(exp.Literal)):
        raise ambiguous_quotes()
    return Condition(
        tuple(parts), tuple(form), calls, frozenset(_beside_relative_time(tree)), frozenset(quoted.values())
    )


def ambiguous_quotes() -> Refused:
    return Refused(
        "has double quotes that may be meant for a name, and that the source takes for a string",
        "Put names in backticks, and strings in single quotes.",
    )


def _parsed(text: str, dialect: str) -> tuple[list[Token], Node]:
    reader, thread = (Dialect.get(dialect) or Dialect)(), threading.get_ident()

    def is_not_ours(record: logging.LogRecord) -> bool:
        return record.thread != thread

    # sqlglot's warnings and errors quote the text.
    logging.getLogger("sqlglot").addFilter(is_not_ours)
    refusal: Refused = _Unparsed()
    try:
        tokens = reader.tokenize(text)
        while tokens and tokens[-1].token_type == TokenType.SEMICOLON:
            tokens.pop()
        kinds = [token.token_type for token in tokens]
        if TokenType.SEMICOLON in kinds:
            refusal = Refused("has a second statement", "Write one condition, and join its parts with AND or OR.")
        elif TokenType.SELECT in kinds or (TokenType.L_PAREN, TokenType.TABLE) in pairwise(kinds):
            refusal = Refused(*_QUERY)
        elif not tokens:
            refusal = Refused("is empty", "Leave where out to copy every row.")
        elif "\0" not in text and (tree := reader.parser().parse_into(exp.Condition, list(tokens), text)[0]):
            return tokens, tree
    except ParseError as error:
        place = error.errors[0] if error.errors else {}
        refusal = _Unparsed(f" near line {place['line']}, column {place['col']}" if place.get("line") else "")
    except Exception:
        pass
    finally:
        logging.getLogger("sqlglot").removeFilter(is_not_ours)
    raise refusal


def _located(column: exp.Column) -> tuple[int, Reference]:
    if column.table:
        raise Refused("names a table", "Write the columns of the row without a table's name.")
    if not isinstance(column.this, exp.Identifier) or "start" not in column.this.meta:
        raise _Unparsed
    return column.this.meta["start"], Reference(column.name, column.this.quoted)


def _require_plain_comments(gap: str, dialect: str) -> None:
    if dialect == "mysql" and re.search(r"/\*M?!", gap):
        raise Refused("has a comment that the server would run", "Remove the comment.")
    # Databases, and versions of sqlglot, disagree on where these end, or on whether they are comments at all.
    for comment in re.findall(r"/\*.*?\*/|(?:--|#)[^\n]*", gap, re.DOTALL):
        is_nested = dialect != "postgres" and comment.startswith("/*") and "/*" in comment[2:]
        if is_nested or (dialect == "mysql" and re.match(r"--\S", comment)):
            raise Refused("has a comment that can be read in two ways", "Remove the comment.")
    if re.search(r"(--|#)[^\n]*\r[^\S\n]*\S", gap):
        raise Refused("has a comment that ends in a bare carriage return", "End its lines with line feeds.")


def _spelled(text: str, token: Token, dialect: str) -> str:
    """Returns a token for our session. MySQL's has ANSI_QUOTES, and its driver takes strings of standard SQL."""
    written = text[token.start : token.end + 1]
    if dialect != "mysql":
        return written
    if written == "||":
        raise Refused("has ||, whose meaning depends on the session's sql_mode", "Write OR, or CONCAT().")
    if token.token_type not in (TokenType.STRING, TokenType.NATIONAL_STRING):
        return written
    mark = written[-1]
    prefix, _, body = written[:-1].partition(mark)
    value = re.sub(
        rf"\\(.)|{mark}{mark}", lambda m: _MYSQL_ESCAPES.get(m[1], m[1]) if m[1] else mark, body, flags=re.DOTALL
    )
    return prefix + "'" + value.replace("'", "''") + "'"


def _calls(text: str, tokens: Sequence[Token]) -> Iterator[Call]:
    """Yields the functions by the names that were written, which sqlglot's tree does not keep."""
    written = [text[token.start : token.end + 1].lower() for token in tokens]
    names = [t.text if t.token_type == TokenType.IDENTIFIER else word for t, word in zip(tokens, written, strict=True)]
    for at, word in enumerate(written):
        before, opens = written[at - 1] if at else "", written[at + 1 : at + 2] == ["("]
        if _UNSTEADY_WORDS.fullmatch(word) or (opens and _UNSTEADY_CALLS.fullmatch(word)):
            raise Refused(f"uses {word}, which depends on the clock, the session or chance", f"{STALE}. {_FIXED}")
        if before == "." and not opens and not word[0].isdigit() and not {"::", "as"} & {*written[max(0, at - 3) : at]}:
            raise Refused("names a table or a field", "Write the columns of the row without a table's name.")
        is_name = tokens[at].token_type == TokenType.IDENTIFIER or re.fullmatch(r"[^\W\d][\w$]*", word)
        is_syntax = before in ("as", "::") or (before != "." and _SYNTAX.fullmatch(word))
        if not (opens and is_name) or is_syntax:
            continue
        inside = list(_arguments(tokens[at + 2 :]))
        count = sum(token.token_type == TokenType.COMMA for token in inside) + bool(inside)
        if word in _SQLITE_CLOCKS and (
            count < _SQLITE_CLOCKS[word] or any(_SQLITE_MODIFIERS.fullmatch(t.text) for t in inside if _is_string(t))
        ):
            raise Refused(*CLOCK)
        yield Call(names[at - 2] if before == "." else "", names[at], count)


def _is_string(token: Token) -> bool:
    return token.token_type.name.endswith("STRING")


def _arguments(tokens: Sequence[Token]) -> Iterator[Token]:
    """Yields the tokens up to the closing parenthesis, but for those in further parentheses and brackets."""
    depth = 0
    for token in tokens:
        depth -= token.token_type in (TokenType.R_PAREN, TokenType.R_BRACKET)
        if depth < 0:
            return
        if depth == 0:
            yield token
        depth += token.token_type in (TokenType.L_PAREN, TokenType.L_BRACKET)


def _predicate(node: Node) -> Node:
    """Returns the largest expression around a node that has no AND or OR above that node."""
    while node.parent is not None and not isinstance(node.parent, exp.Connector):
        node = node.parent
    return node


def is_temporal(name: str) -> bool:
    """Returns whether the name of a type or a function suggests that it takes times."""
    return _TEMPORAL.search(name) is not None


def _beside_relative_time(tree: Node) -> Iterator[str]:
    for node in tree.find_all(exp.Literal, exp.ByteString, exp.RawString, exp.National, exp.UnicodeString):
        if _RELATIVE_TIME.search(str(node.this)):
            around = _predicate(node)
            types = (str(each.this) + str(each.args.get("kind")) for each in around.find_all(exp.DataType))
            functions = (f.name if isinstance(f, exp.Anonymous) else f.key for f in around.find_all(exp.Func))
            if any(map(is_temporal, (*types, *functions))) or around.find(exp.Interval, exp.AtTimeZone):
                raise Refused(*CLOCK)
            yield from (column.name for column in around.find_all(exp.Column))

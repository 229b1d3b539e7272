"""Tokenizes SQL as the server does. sqlglot would skip executable comments, and knows no sql_mode."""

from __future__ import annotations

import re
from functools import cache
from typing import NamedTuple

ANSI_QUOTES, NO_BACKSLASH_ESCAPES = 1 << 2, 1 << 20

Name = tuple[str, str]
"""A table's schema and name."""


class Token(NamedTuple):
    kind: str
    """word, name (a quoted one), string or sign."""
    text: str

    @property
    def word(self) -> str:
        """Returns the keyword or sign in upper case. It is empty for a string or a quoted name."""
        return self.text.upper() if self.kind in ("word", "sign") else ""


@cache
def lexer(sql_mode: int) -> re.Pattern[str]:
    """Returns the pattern of a token. Its group tells the token's kind; a comment or a space has none."""
    ansi_quotes, backslashes = bool(sql_mode & ANSI_QUOTES), not sql_mode & NO_BACKSLASH_ESCAPES

    def quoted(mark: str, escapes: bool) -> str:
        return rf"{mark}(?:[^{mark}\\]++|\\.|{mark}{mark})*+{mark}" if escapes else f"(?:{mark}[^{mark}]*+{mark})++"

    names, strings = [quoted("`", False)], [quoted("'", backslashes)]
    (names if ansi_quotes else strings).append(quoted('"', backslashes and not ansi_quotes))
    # The server blanks out an executable comment that it did not run, so what is left in one is code.
    skipped = r"\s+|/\*M?!(?:\d{5,6})?|/\*.*?\*/|\*/|(?:--(?=\s|$)|#)[^\n]*"
    words = r"[\w$\x80-\U0010ffff]+"
    return re.compile(
        f"{skipped}|(?P<name>{'|'.join(names)})|(?P<string>{'|'.join(strings)})|(?P<word>{words})|(?P<sign>.)",
        re.DOTALL | re.ASCII,
    )


class Tokens:
    """A cursor over tokens. Taking what is not there raises ValueError."""

    def __init__(self, tokens: list[Token]) -> None:
        self.rest = tokens

    @classmethod
    def of(cls, text: str, sql_mode: int) -> Tokens:
        tokens = []
        for found in lexer(sql_mode).finditer(text):
            kind, token = found.lastgroup, found[0]
            if kind in ("name", "string"):
                token = token[1:-1].replace(token[0] * 2, token[0])
            if kind:
                tokens.append(Token(kind, token))
        return cls(tokens)

    @property
    def next(self) -> str:
        return self.rest[0].word if self.rest else ""

    @property
    def words(self) -> list[str]:
        return [token.word for token in self.rest]

    def take(self, *phrases: str) -> bool:
        """Skips the first of these phrases that comes next, and returns whether one did."""
        for words in map(str.split, phrases):
            if [token.word for token in self.rest[: len(words)]] == words:
                self.rest = self.rest[len(words) :]
                return True
        return False

    def skip_past(self, word: str) -> None:
        self.rest = self.rest[self.words.index(word) + 1 :]

    def name(self) -> str:
        if not self.rest or self.rest[0].kind not in ("word", "name"):
            raise ValueError("a name must come here")
        first, *self.rest = self.rest
        return first.text

    def table(self, schema: str) -> Name:
        first = self.name()
        return (first, self.name()) if self.take(".") else (schema, first)

    def bracketed(self) -> list[Tokens]:
        """Takes the list in brackets that comes next, and returns its items."""
        if not self.take("("):
            raise ValueError("a bracket must come here")
        return self.parts()

    def parts(self) -> list[Tokens]:
        """Takes everything up to an unmatched closing bracket, and splits it at its commas."""
        parts: list[list[Token]] = [[]]
        depth, tokens = 0, iter(self.rest)
        for token in tokens:
            depth += (token.word == "(") - (token.word == ")")
            if depth < 0:
                break
            if token.word == "," and not depth:
                parts.append([])
            elif token.word != ";":
                parts[-1].append(token)
        self.rest = list(tokens)
        return [Tokens(part) for part in parts if part]

"""Checks that every public name has a /// comment in its header.

A comment covers the declarations below it up to the next blank line, all overloads of those, and any member that it
names in backticks. Constructors and operators have no names of their own. `detail` and private parts are not public.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOKEN = re.compile(r"""//.*|\#(?:\\\n|.)*|\n(?=\n)|"(?:\\.|[^"])*"|'(?:\\.|[^'])'|\[\[.*?]]|\w+|::|->|\S""")
OPENING, CLOSING = ("(", "[", "{"), (")", "]", "}")
NAMELESS = {"operator", "~", "friend", "static_assert", "PLAIT_FIELDS", "PLAIT_SKIP"}

type Tokens = Iterator[tuple[int, str]]


@dataclass
class Scope:
    name: str = ""
    public: bool = True
    documented: set[str] = field(default_factory=set)


def skip_brackets(tokens: Tokens) -> None:
    for _, token in tokens:
        if token in CLOSING:
            return
        if token in OPENING:
            skip_brackets(tokens)


def names_in(words: list[str]) -> list[str]:
    """What a declaration introduces. Its words hold an opening bracket in place of all that it encloses."""
    text = " ".join(words)
    while (shorter := re.sub(r"<[^<>]*>", "", text)) != text:
        text = shorter
    text = re.sub(r"^template +(requires (\(|\S+( :: \S+)*) +)?", "", text)
    if NAMELESS & set(words) or re.fullmatch(r"using [^=]*|(class|struct) \w+ ;", text):
        return []
    if kind := re.match(r"(?:enum class|enum|class|struct|concept|using) (\w+)", text):
        return [kind[1]]
    if function := re.match(r"[^=(]*?(\w+) \(", text):
        return [function[1]]
    return re.findall(r"(\w+) (?:(?:=|\{)[^,;]*)?[,;]", text)


def undocumented(tokens: Tokens, scope: Scope, reachable: bool = True) -> Iterator[tuple[int, str]]:
    """The lines and names, up to the end of the scope."""
    comment, words, start = "", list[str](), 0
    for line, token in tokens:
        if token == "}":
            return
        if token == "\n" or token.startswith("//"):
            comment = comment + token if token.startswith("///") else ""
            continue
        if macro := re.match(r"#define (\w+)", token):
            if not comment:
                yield line, macro[1]
        elif token == ":" and words in (["public"], ["protected"], ["private"]):
            scope.public = words.pop() == "public"
        elif not token.startswith(("#", "[[")):
            start = start if words else line
            words.append(token)
        if token == "{" and words[0] == "namespace":
            yield from undocumented(tokens, Scope(), reachable and not {"detail", "runtime", "std"} & set(words))
            comment, words = "", []
            continue
        opens_type = token == "{" and re.search(r"(^|> )(class|struct) \w+ [^(]*$", " ".join(words))
        if token in OPENING and not opens_type:
            skip_brackets(tokens)
        ends_function = token == "{" and "(" in words and (words[-2] in ("(", "const", "noexcept") or "->" in words)
        if token != ";" and not opens_type and not ends_function:
            continue

        visible = reachable and scope.public
        names = names_in(words)
        if comment:
            scope.documented.update(names, re.findall(r"`(\w+)", comment))
        yield from ((start, name) for name in names if visible and name not in {scope.name, *scope.documented})
        if opens_type:
            members = Scope(names[0], opens_type[2] == "struct", set(re.findall(r"`(\w+)", comment)))
            yield from undocumented(tokens, members, visible)
        words = []


def check(text: str) -> list[tuple[int, str]]:
    tokens = ((text.count("\n", 0, match.start()) + 1, match[0]) for match in TOKEN.finditer(text))
    return list(undocumented(tokens, Scope()))


if __name__ == "__main__":
    faults = [
        f"{path.relative_to(ROOT)}:{line}: {name} has no /// comment"
        for path in sorted((ROOT / "include").rglob("*.h"))
        for line, name in check(path.read_text(encoding="utf-8"))
    ]
    sys.exit("\n".join(faults) or None)

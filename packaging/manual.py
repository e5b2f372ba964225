"""manual.py PINFOLD FOLDER: man pages and shell completion, from the command's own --help."""

from __future__ import annotations

import gzip
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

LISTS = {"Positionals": "ARGUMENTS", "Options": "OPTIONS", "Subcommands": "COMMANDS"}


@dataclass
class Help:
    words: list[str]
    summary: str
    usage: str
    lists: dict[str, list[tuple[str, str]]]
    footer: str

    @property
    def subcommands(self) -> list[str]:
        return [name for name, _ in self.lists.get("Subcommands", [])]

    @property
    def flags(self) -> list[str]:
        return [flag for name, _ in self.lists["Options"] for flag in name.split()[0].split(",")]


def walk(program: str, words: list[str]) -> Iterator[Help]:
    text = subprocess.check_output([program, *words[1:], "--help"], text=True)
    head, *blocks = text.strip().split("\n\n")
    summary, usage = head.split("\nUsage: ")
    page = Help(words, summary, usage, {}, "")
    for block in blocks:
        title, _, rest = block.partition(":\n")
        if title in LISTS:
            page.lists[title] = re.findall(r"^  (\S.*?)(?:  +|\n {3,})(.*)$", rest, re.MULTILINE)
        else:
            page.footer += block.strip("\n") + "\n\n"
    yield page
    for name in page.subcommands:
        yield from walk(program, [*words, name])


def roff(text: str) -> str:
    escaped = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq").replace("`", r"\(ga")
    return re.sub(r"^\.", r"\\&.", escaped, flags=re.MULTILINE)


def man_page(page: Help, version: str) -> str:
    name = "-".join(page.words)
    lines = [f'.TH {name.upper()} 1 "" "{version}"', ".SH NAME", rf"{name} \- {roff(page.summary)}"]
    lines += [".SH SYNOPSIS", roff(page.usage)]
    for title, entries in page.lists.items():
        lines.append(f".SH {LISTS[title]}")
        for term, meaning in entries:
            lines += [".TP", f".B {roff(term.removesuffix(' ...').replace(',', ', '))}", roff(meaning)]
    if page.footer:
        lines += [".SH NOTES", ".nf", roff(page.footer.strip()), ".fi"]
    related = [f"{name}-{child}" for child in page.subcommands] or ["pinfold"]
    lines += [".SH SEE ALSO", ", ".join(f"{other}(1)" for other in related), ".PP"]
    return "\n".join([*lines, "The manual is in share/doc/pinfold/docs.", ""])


def bash_completion(pages: list[Help]) -> str:
    def cases(words_of: dict[str, list[str]]) -> str:
        return "\n".join(
            f"    '{path}') echo '{' '.join(words)}' ;;" for path, words in words_of.items() if words
        )

    return f"""_pinfold_words() {{
  case "$1 $2" in
{cases({f"commands {' '.join(page.words)}": page.subcommands for page in pages})}
{cases({f"flags {' '.join(page.words)}": page.flags for page in pages})}
  esac
}}

_pinfold() {{
  local command=pinfold word kind=commands current=${{COMP_WORDS[COMP_CWORD]}}
  for word in "${{COMP_WORDS[@]:1:COMP_CWORD-1}}"; do
    [[ $word == -- ]] && return
    [[ " $(_pinfold_words commands "$command") " == *" $word "* ]] && command+=" $word"
  done
  [[ $current == -* ]] && kind=flags
  COMPREPLY=($(compgen -W "$(_pinfold_words $kind "$command")" -- "$current"))
}}

complete -o default -F _pinfold pinfold
"""


def main() -> None:
    program, folder = sys.argv[1], Path(sys.argv[2])
    version = subprocess.check_output([program, "--version"], text=True).strip()
    pages = list(walk(program, ["pinfold"]))
    files = {
        f"man/man1/{'-'.join(page.words)}.1.gz": gzip.compress(man_page(page, version).encode(), mtime=0)
        for page in pages
    }
    files["bash-completion/completions/pinfold"] = bash_completion(pages).encode()
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


if __name__ == "__main__":
    main()

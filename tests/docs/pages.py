"""Reads the README and the pages under docs/: their code, their links and their headings."""

import re
import textwrap
from dataclasses import dataclass

from tests.support import REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
FENCE = re.compile(r"^ *(?P<fence>```+|~~~+)(?P<language>.*)\n(?P<code>(?s:.*?))^ *(?P=fence)$", re.MULTILINE)
SPAN = re.compile(r"`([^`]+)`")
COMMAND = re.compile(r"(lit-adv|python3?|make|pip|tensorboard|torchrun|srun|sbatch) ")


@dataclass
class Block:
    line: int
    language: str
    code: str

    @property
    def file(self):
        """The name under which the reader saves it, which a comment in its first line gives."""
        named = re.match(r"# ([\w-]+\.(?:py|yaml))\b", self.code)
        return named and named[1]


def prose(text):
    """The text with blanks in place of its fenced blocks."""
    rest = FENCE.sub(lambda block: re.sub(".", " ", block[0]), text)
    assert not re.search("```|~~~", rest), "A fenced block is not closed."
    return rest


def blocks(text):
    """The fenced blocks, and the commands inside sentences and tables, in the page's order."""
    found = [(each.start(), each["language"].strip(), textwrap.dedent(each["code"])) for each in FENCE.finditer(text)]
    spans = [(each.start(), "inline", " ".join(each[1].split())) for each in SPAN.finditer(prose(text))]
    found += [span for span in spans if COMMAND.match(span[2])]
    return [Block(text.count("\n", 0, start) + 1, *rest) for start, *rest in sorted(found)]


def saved_files(text):
    """By name. A later block of the same name goes on at the file's end."""
    files = {}
    for block in filter(lambda block: block.file, blocks(text)):
        files[block.file] = files.get(block.file, "") + block.code
    return files


def anchors(text):
    """As GitHub makes them."""
    titles = re.findall(r"^#+ (.+)", prose(text), re.MULTILINE)
    slugs = [re.sub(r"[^\w\- ]", "", title.strip().lower()).replace(" ", "-") for title in titles]
    return {f"{slug}-{before}" if (before := slugs[:at].count(slug)) else slug for at, slug in enumerate(slugs)}


def broken_links(page):
    for link in re.findall(r"\]\(([^)\s]+)[^)]*\)", SPAN.sub("", prose(page.read_text(encoding="utf-8")))):
        if not re.match(r"\w+:", link):
            name, _, anchor = link.partition("#")
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors(target.read_text(encoding="utf-8"))):
                yield link

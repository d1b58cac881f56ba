"""MkDocs hooks that build the site from Markdown which is written to be read in the repository.

A link in that Markdown is a path from one file to another, and may lead out of docs/. So each outside file that a page
links to becomes a page too, and every link is rewritten for the site. A link that leads nowhere logs a warning, which
fails the build.
"""

import logging
import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel

log = logging.getLogger("mkdocs.hooks")

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
TOP_PAGES = {ROOT / "README.md": "index.md", ROOT / "CHANGELOG.md": "changelog.md"}
# Code is matched too, so that what looks like a link inside code is passed over.
CODE_OR_LINK = re.compile(r"^(?P<fence>`{3,}).*?^(?P=fence)$|`[^`\n]*`|\]\((?P<path>[^)#:\s]+)(?=[)#])", re.M | re.S)
LANGUAGES = {".py": "python", ".sh": "sh", ".yaml": "yaml", ".yml": "yaml", ".service": "ini", ".conf": "ini"}


def place_on_site(path: Path) -> str:
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    name = path.relative_to(ROOT).as_posix().removesuffix(".md")
    return TOP_PAGES.get(path) or f"source/{name}.md"


def as_markdown(path: Path) -> str:
    if path.suffix == ".md":
        return path.read_text()
    title = f"# `{path.relative_to(ROOT)}`\n\n"
    if path.is_dir():
        names = sorted(it.name for it in path.iterdir() if not it.name.startswith((".", "__pycache__")))
        return title + "".join(f"- [`{name}`]({name})\n" for name in names)
    return f"{title}`````{LANGUAGES.get(path.suffix, 'text')}\n{path.read_text(errors='replace')}\n`````\n"


def for_site(path: Path) -> tuple[str, list[Path]]:
    """The page's Markdown with its links rewritten, and the files that those lead to."""
    targets = []

    def rewrite(found: re.Match[str]) -> str:
        if not found["path"]:
            return found[0]
        target = ((path if path.is_dir() else path.parent) / found["path"]).resolve()
        if not (target.exists() and target.is_relative_to(ROOT)):
            log.warning("%s links to %s, which is not in the repository", path.relative_to(ROOT), found["path"])
            return found[0]
        targets.append(target)
        return "](" + os.path.relpath(place_on_site(target), Path(place_on_site(path)).parent)

    text = CODE_OR_LINK.sub(rewrite, as_markdown(path))
    # In a table, GitHub needs a backslash before a `|` in code, and MkDocs would show that backslash.
    return re.sub(
        r"(?m)^\|.*", lambda row: re.sub(r"`[^`]*`", lambda code: code[0].replace(r"\|", "|"), row[0]), text
    ), targets


def on_files(files: Files, config: MkDocsConfig) -> Files:
    paths = [*TOP_PAGES, *(Path(it.abs_src_path).resolve() for it in files.documentation_pages())]
    for path in paths:  # The list grows as links are found.
        text, targets = for_site(path)
        paths += [it for it in dict.fromkeys(targets) if it not in paths and not it.is_relative_to(DOCS)]
        place = place_on_site(path)
        if path.is_relative_to(DOCS):
            # A search lists the guides before the API's many short entries.
            ranking = "---\nsearch:\n  boost: 0.3\n---\n" if place.startswith("api") else ""
            files.get_file_from_path(place).content_string = ranking + text
        elif path in TOP_PAGES:
            files.append(File.generated(config, place, content=text))
        else:
            unsearched = f"---\nsearch:\n  exclude: true\n---\n{text}"
            files.append(File.generated(config, place, content=unsearched, inclusion=InclusionLevel.NOT_IN_NAV))
    return files

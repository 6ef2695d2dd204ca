"""MkDocs hooks. Pages are written for a Git host, and these fit them to the site."""

import logging
import os
import re
import runpy
from pathlib import Path
from typing import Any

from mkdocs.structure.files import File, Files

DOCS = Path(__file__).resolve().parent
ROOT = DOCS.parent
OUTSIDE = {
    "overview.md": ROOT / "README.md",
    "contributing.md": ROOT / "CONTRIBUTING.md",
    "security.md": ROOT / "SECURITY.md",
    "conduct.md": ROOT / "CODE_OF_CONDUCT.md",
}
"""Pages of the site that lie at the top of the repository."""
_CODE_OR_LINK = re.compile(
    r"```.*?```|`[^`\n]*`|\[(?P<text>[^\[\]]*)\]\((?!\w+:)(?P<path>[^)#\s]+)(?P<anchor>[^)\s]*)\)",
    re.DOTALL,
)
_NAMED_BLOCK = re.compile(r'^(```\w+) title="(.+)"$', re.MULTILINE)
log = logging.getLogger("mkdocs.hooks")


def on_files(files: Files, config: Any) -> Files:
    for name, path in OUTSIDE.items():
        files.append(File.generated(config, name, abs_src_path=str(path)))
    return files


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Point links at the site's pages. A link to any other file becomes that file's path."""
    name = page.file.src_uri
    in_site = {path: DOCS / own for own, path in OUTSIDE.items()}

    def relink(link: re.Match[str]) -> str:
        if link["path"] is None:
            return link[0]
        target = (OUTSIDE.get(name, DOCS / name).parent / link["path"]).resolve()
        if not target.exists():
            log.warning("%s links to %s, which does not exist.", name, link["path"])
            return link[0]
        target = in_site.get(target, target)
        if target.is_relative_to(DOCS) and target.suffix not in ("", ".py"):
            path = Path(os.path.relpath(target, (DOCS / name).parent)).as_posix()
            return f"[{link['text']}]({path}{link['anchor']})"
        path = target.relative_to(ROOT).as_posix()
        is_path = path.endswith(link["text"].strip("`/"))
        return f"`{path}`" if is_path else f"{link['text']} (`{path}`)"

    markdown = _CODE_OR_LINK.sub(relink, markdown)
    # Python-Markdown cannot read a title on a block of code.
    markdown = _NAMED_BLOCK.sub(r"`\2`:\n\n\1", markdown)
    if name == "reference/api.md":
        details = runpy.run_path(str(DOCS / "reference.py"))["api_details"]()
        return "\n".join([markdown, *details])
    return markdown

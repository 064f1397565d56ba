"""Answers that show themselves in a notebook. Text from a profile stays text."""

from __future__ import annotations

import html
import re
from collections.abc import Iterator, Mapping
from typing import Any


class Answer(Mapping[str, Any]):
    """A command's result. It prints as the command does, and has the keys of its JSON."""

    def __init__(self, text: str, value: dict[str, Any]) -> None:
        self._text, self._value = text, value

    def __getitem__(self, key: str) -> Any:
        return self._value[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._value)

    def __len__(self) -> int:
        return len(self._value)

    def __repr__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        labelled = re.sub(r"^([A-Z][\w-]*(?: [\w-]+)?)(?=  )", r"<b>\1</b>", html.escape(self._text), flags=re.M)
        return f'<pre style="white-space: pre; overflow-x: auto; line-height: 1.3">{labelled}</pre>'


class Viewer:
    """The viewer as one page, which needs no server and so works in a remote or a saved notebook."""

    def __init__(self, page: str, height: int) -> None:
        self.page, self.height = page, height

    def __repr__(self) -> str:
        return "<gpuwhy's viewer, which shows in a notebook>"

    def _repr_html_(self) -> str:
        # Without a base of its own, the page would take the notebook's address for its links.
        page = self.page.replace("<head>", '<head><base href="about:srcdoc">', 1)
        frame = f'title="gpuwhy" sandbox="allow-scripts allow-downloads" width="100%" height="{self.height:d}"'
        return f'<iframe {frame} style="border: 0" srcdoc="{html.escape(page)}"></iframe>'

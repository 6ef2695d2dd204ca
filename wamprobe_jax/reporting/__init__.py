"""Renders finished results. It computes no statistics.

`content/` builds a `document.Document` from each kind of result, with pictures from `charts/`.
`formats/` renders any document. `files` and `display` join the two for each command.
"""

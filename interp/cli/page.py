"""The frame of every HTML page, which needs no other file."""

from importlib.resources import files

from interp.pipeline.reprs import html_text


def framed(title: str, body: str, badge: str = "") -> str:
    """`body` and `badge`, which follows the title, are HTML."""
    style, script = (
        files("interp.cli").joinpath(f"report.{kind}").read_text("utf-8") for kind in ("css", "js")
    )
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{html_text(title)}</title><style>{style}</style></head>
<body><h1>{html_text(title)} {badge}</h1>
{body}
<script>{script}</script></body></html>
"""

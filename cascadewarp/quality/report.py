"""report.html: one self-contained page."""

import base64
from html import escape
from typing import Any

_PAGE = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<title>CascadeWarp report</title>
<style>
  body {{ font: 16px/1.5 system-ui, sans-serif; max-width: 1200px; margin: 2em auto; padding: 0 1em; }}
  img {{ max-width: 100%; }}
  th {{ text-align: left; padding-right: 2em; font-weight: normal; color: #555; }}
  .ok {{ color: #1a6b35; }} .check {{ color: #8a5a00; }} .failed {{ color: #b2182b; }}
</style>
<h1>Registration: <span class="{verdict}">{verdict}</span></h1>
<ul>{warnings}</ul>
<img alt="The images before and after registration, and the Jacobian" src="data:image/png;base64,{picture}">
<table>{rows}</table>
<p>For research use. CascadeWarp is not a medical device.</p>
</html>
"""


def report_html(report: dict[str, Any], overview_png: bytes) -> str:
    facts = {name: value for name, value in report.items() if name not in ("format_version", "verdict", "warnings")}
    return _PAGE.format(
        verdict=report["verdict"],
        warnings="".join(f"<li>{escape(sentence)}</li>" for sentence in report["warnings"]),
        picture=base64.b64encode(overview_png).decode(),
        rows="".join(f"<tr><th>{name.replace('_', ' ')}<td>{escape(_spell(value))}" for name, value in facts.items()),
    )


def _spell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list):
        return ", ".join(value) or "none"
    return f"{value:.3g}" if isinstance(value, float) else str(value)

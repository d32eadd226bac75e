"""The parts of a self-contained web page. All text is escaped here."""

import base64
import io
from collections.abc import Iterable
from html import escape
from pathlib import Path

from PIL import Image

from cascadewarp.results.display.sheets import Table


def document(title: str, body: str) -> str:
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>CascadeWarp: {escape(title)}</title>\n<style>\n{style}</style>\n<h1>{escape(title)}</h1>\n{body}\n"
        '<p class="note">For research use. CascadeWarp is not a medical device.</p>\n</html>\n'
    )


def paragraphs(sentences: Iterable[str], style: str = "plain") -> str:
    return "".join(f'<p class="{style}">{escape(sentence)}</p>' for sentence in sentences)


def table(cells: Table) -> str:
    header, *rows = ([escape(cell) for cell in row] for row in cells)
    body = "".join("<tr><td>" + "<td>".join(row) for row in rows)
    return f"<table><thead><tr><th>{'<th>'.join(header)}<tbody>{body}</table>"


def figure(picture: Image.Image, caption: str) -> str:
    file, caption = io.BytesIO(), escape(caption)
    picture.save(file, "JPEG", quality=90, subsampling=0)
    source = f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"
    return f'<figure><img alt="{caption}" src="{source}"><figcaption>{caption}</figcaption></figure>'

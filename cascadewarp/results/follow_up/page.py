"""The course of lesions as pictures: a strip of slices, a plot over time, and a page that holds both."""

from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cascadewarp.files.intensity import hounsfield_offset
from cascadewarp.files.segments import Segment
from cascadewarp.results.display.markup import document, figure, paragraphs, table
from cascadewarp.results.display.palettes import CONTOUR_RGBS, gray
from cascadewarp.results.display.planes import Plane
from cascadewarp.results.display.sheets import course_sentence, lesion_table, spell_amount, spell_interval
from cascadewarp.results.follow_up.course import Course

_TILE_PIXELS = 240
_CAPTION_PIXELS = 44
_LEAST_SIDE_MM = 50
_LUNG_WINDOW_HU, _SOFT_TISSUE_WINDOW_HU = (-1200, 300), (-110, 240)
_PLOT_SIZE, _PLOT_MARGINS = (720, 300), (70, 40, 50, 50)  # left, top, right, bottom
_LINE_RGB, _RULE_RGB = (0, 100, 170), (215, 215, 215)


def strip(course: Course) -> Image.Image:
    """The axial slice through the lesion in each study, all at one scale, with its outline."""
    side_mm = max(_LEAST_SIDE_MM, *(2.2 * (each.longest_diameter_mm or 0) for each in course.findings))
    sheet = Image.new("RGB", (len(course.visits) * (_TILE_PIXELS + 4) - 4, _TILE_PIXELS + _CAPTION_PIXELS))
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(15)
    for index, (visit, finding) in enumerate(zip(course.visits, course.findings)):
        left = index * (_TILE_PIXELS + 4)
        if finding.center_mm is not None:
            plane = Plane("axial", finding.center_mm, side_mm, _TILE_PIXELS)
            view = plane.view(visit.image)
            segments = [] if finding.outline is None else [Segment(finding.outline, 1)]
            shades = gray(view, reading_window(view, hounsfield_offset(visit.image)))
            sheet.paste(plane.picture(shades, [(plane.edges(segments), CONTOUR_RGBS[0])]), (left, 0))
        size: str = finding.status
        if finding.volume_ml:
            size = f"{spell_amount(finding.volume_ml)} mL, {finding.longest_diameter_mm:.1f} mm"
        when = f", after {spell_interval(visit.days)}" if visit.days else ""
        pen.text((left + 6, _TILE_PIXELS + 3), f"Scan {index + 1}{when}\n{size}", "white", font)
    return sheet


def plot(course: Course) -> Image.Image:
    """The volume against the days since the first scan, or against the scan's number where there are no dates."""
    days = [visit.days for visit in course.visits if visit.days is not None]
    dated = len(days) == len(course.visits) and days[-1] > days[0]
    times = days if dated else list(range(1, len(course.visits) + 1))
    known = [(time, each.volume_ml) for time, each in zip(times, course.findings) if each.volume_ml is not None]
    largest_ml = max((volume for _, volume in known), default=0) or 1
    decade = 10 ** np.floor(np.log10(largest_ml / 4))
    step_ml = next(factor * decade for factor in (1, 2, 5, 10) if 4 * factor * decade >= largest_ml)
    steps = int(np.ceil(largest_ml / step_ml))

    (width, height), (left, top, right, bottom) = 2 * np.array(_PLOT_SIZE), 2 * np.array(_PLOT_MARGINS)
    picture = Image.new("RGB", (width, height), "white")  # at twice the size, since Pillow's lines are not smoothed
    pen, font = ImageDraw.Draw(picture), ImageFont.load_default(28)

    def place(time: float, volume_ml: float) -> tuple[float, float]:
        x = np.interp(time, (times[0], times[-1]), (left + 50, width - right))
        return float(x), float(np.interp(volume_ml, (0, steps * step_ml), (height - bottom, top)))

    for volume_ml in (step_ml * np.arange(steps + 1)).tolist():
        y = place(0, volume_ml)[1]
        pen.line([(left, y), (width - right + 50, y)], _RULE_RGB, 2)
        pen.text((left - 14, y), f"{volume_ml:g}", "black", font, "rm")
    free_from = 0.0
    for time in times:
        if (x := place(time, 0)[0]) > free_from:
            pen.text((x, height - bottom + 16), str(time), "black", font, "mt")
            free_from = x + 70
    pen.text((10, 10), "Volume (mL)", "black", font)
    pen.text((width / 2, height - 10), "Days since the first scan" if dated else "Scan", "black", font, "md")
    points = [place(*each) for each in known]
    pen.line(points, _LINE_RGB, 5)
    for point, (_, volume_ml) in zip(points, known):
        pen.circle(point, 10, _LINE_RGB)
        pen.text(
            (point[0], point[1] - 16),
            spell_amount(volume_ml),
            _LINE_RGB,
            font,
            "md",
            stroke_width=3,
            stroke_fill="white",
        )
    return picture.resize(_PLOT_SIZE, Image.Resampling.LANCZOS)


def follow_up_html(courses: Sequence[Course], remarks: Sequence[str] = ()) -> str:
    """One self-contained page. `remarks` stand at its top."""
    sections = []
    for course in courses:
        rows = course.rows()
        notes = [f"Scan {row['scan']}. {row['note']}" for row in rows if row["note"]]
        sections.append(
            f'<section class="lesion">{paragraphs([course_sentence(rows)], "lead")}'
            f"{figure(strip(course), 'Axial slices through the lesion, at one scale')}"
            f"{figure(plot(course), 'Volume over time')}"
            f"{table(lesion_table(rows))}{paragraphs(notes, 'note')}</section>"
        )
    method = (
        "Growth and doubling time run from the first scan that shows the lesion; a negative time is one of halving. "
        "The diameter is the longest in an axial plane. Look at each outline before you use its figures."
    )
    return document("Lesion follow-up", paragraphs(remarks) + "".join(sections) + paragraphs([method], "note"))


def reading_window(view: np.ndarray, offset: float | None) -> tuple[float, float]:
    """Black and white for the values round a lesion, in an image with that `hounsfield_offset`."""
    values = view[np.isfinite(view)]
    if not values.size:
        return 0, 1
    if offset is None:
        return float(min(0, values.min())), float(1.1 * np.percentile(values, 99.8))
    black, white = _LUNG_WINDOW_HU if np.mean(values + offset < -500) > 0.25 else _SOFT_TISSUE_WINDOW_HU
    return black - offset, white - offset

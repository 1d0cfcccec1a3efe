"""What a result draws and writes, as values that can be compared."""

import html
import json
import re
from pathlib import Path

import numpy as np
import openpyxl
import polars as pl
from matplotlib import pyplot

import truetalent as tt


def drawn(axes):
    """The words and the coordinates of a plot."""
    found = []
    for panel in axes.figure.axes:
        legends = [legend for legend in [panel.get_legend(), *panel.figure.legends] if legend]
        words = [panel.get_title(side) for side in ("left", "center")] + [panel.get_xlabel(), panel.get_ylabel()]
        words += [text.get_text() for holder in [panel, panel.figure, *legends] for text in holder.texts]
        shapes = [np.ma.filled(collection.get_offsets(), np.nan) for collection in panel.collections]
        shapes += [path.vertices for collection in panel.collections for path in collection.get_paths()]
        shapes += [patch.get_patch_transform().transform(patch.get_path().vertices) for patch in panel.patches]
        parts = {"words": "\n".join(filter(None, words))}
        for name, points in {"lines": [line.get_xydata() for line in panel.lines], "shapes": shapes}.items():
            parts[f"{name} x"], parts[f"{name} y"] = np.concatenate([np.empty((0, 2)), *points]).T
        found.append(parts)
    pyplot.close(axes.figure)
    return dict(enumerate(found))


def workbook(path):
    """Each sheet's columns of values, and its formulas."""
    values, formulas = (openpyxl.load_workbook(path, data_only=only) for only in (True, False))
    found = {}
    for sheet in values:
        cells = [cell for row in formulas[sheet.title].iter_rows(max_row=12) for cell in row if cell.data_type == "f"]
        written = (f"{cell.coordinate} {getattr(cell.value, 'text', cell.value)}" for cell in cells)
        found[sheet.title] = {"formulas": "\n".join(written)}
        for column in sheet.iter_cols():
            found[sheet.title][column[0].coordinate] = [unversioned(cell.value) for cell in column]
    return found


def sheet_words(path):
    book = openpyxl.load_workbook(path, data_only=True)
    return " ".join(str(unversioned(value)) for sheet in book for row in sheet.values for value in row)


def page(path):
    """The words of a report, and the number of its pictures."""
    text = Path(path).read_text()
    pictures = len(re.findall(r"<svg|<img", text))
    text = re.sub(r"<(style|svg)\b.*?</\1>|<script>.*?</script>", "", text, flags=re.DOTALL)
    return {"pictures": pictures, "words": unversioned(" ".join(html.unescape(re.sub(r"<.*?>", " ", text)).split()))}


def unversioned(value):
    return value.replace(f"truetalent {tt.__version__}", "truetalent") if isinstance(value, str) else value


def by_column(value):
    """JSON with each list of rows turned into a mapping of columns."""
    if isinstance(value, dict):
        return {key: by_column(item) for key, item in value.items()}
    if isinstance(value, list) and value and all(isinstance(row, dict) for row in value):
        return {key: [row.get(key) for row in value] for key in value[0]}
    return value


def from_json(text):
    return by_column(json.loads(text))


def contents(path):
    """A written file. Of a saved result and a picture, only that it is there: their bytes are free to change."""
    readers = {".xlsx": workbook, ".html": page, ".parquet": pl.read_parquet, ".csv": pl.read_csv}
    readers[".tsv"] = lambda path: pl.read_csv(path, separator="\t")
    return readers.get(Path(path).suffix, lambda path: Path(path).stat().st_size > 0)(path)

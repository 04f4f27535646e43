"""Reading back what a picture holds."""

import base64
import html
import re

import numpy as np
from matplotlib.text import Text


def artists(ax, gid):
    return [line for line in ax.lines if line.get_gid() == gid]


def points(ax, gid):
    """Points × (x, y) of the one line with this id."""
    (line,) = artists(ax, gid)
    return line.get_xydata()


def ends(ax, gid, axis=0):
    """Segments × (start, end) along one axis."""
    return points(ax, gid)[:, axis].reshape(-1, 3)[:, :2]


def texts(figure):
    return [text.get_text() for text in figure.findobj(Text) if text.get_visible()]


def words(figure):
    """All the text, unwrapped."""
    return " ".join(" ".join(texts(figure)).split())


def row_names(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def assert_legible(figure):
    """Nothing runs off the figure, no row names overlap, and every panel keeps some room."""
    figure.draw_without_rendering()
    width, height = figure.get_size_inches()
    box = figure.get_tightbbox()
    assert np.all(box.min > -0.01) and np.all(box.max < (width + 0.01, height + 0.01))
    for ax in figure.axes:
        assert ax.bbox.width > 1.5 * figure.dpi
        names = [label.get_window_extent() for label in ax.get_yticklabels()]
        assert all(name.count_overlaps(names) == 1 for name in names)


def page_text(page):
    """What a reader of a report sees outside its pictures."""
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("<body>")[2])).split())


def page_pictures(page):
    return [base64.b64decode(data).decode() for data in re.findall(r'base64,([^"]+)', page)]

"""What a reader of a figure can see."""

from itertools import combinations

import numpy as np
import pytest
from matplotlib.text import Text


def texts(figure):
    """Each text that reaches the page, with its box."""
    figure.canvas.draw()
    drawn, draw = {}, Text.draw

    def spy(self, renderer):
        if self.get_visible() and self.get_text().strip():
            drawn[id(self)] = self.get_text(), Text.get_window_extent(self, renderer)
        draw(self, renderer)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", spy)
        figure.draw(figure.canvas.get_renderer())
    return list(drawn.values())


def legible(axes):
    figure = np.ravel(axes)[0].figure
    found, page = texts(figure), figure.bbox.padded(1)
    assert not [t for t, box in found if not (page.contains(*box.min) and page.contains(*box.max))]
    assert not [(s, t) for (s, a), (t, b) in combinations(found, 2) if a.padded(-0.5).overlaps(b)]
    return [text for text, _ in found]

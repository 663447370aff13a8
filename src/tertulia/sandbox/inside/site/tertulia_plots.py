# mypy: ignore-errors
"""The matplotlib backend of generated code: with no screen, `plt.show()` saves each figure in the work folder."""

import io
import sys
import traceback

import tertulia_displays
from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg


class FigureManager(FigureManagerBase):
    def show(self):
        self.canvas.figure.savefig(picture := io.BytesIO(), format="png")
        tertulia_displays.save("Figure", "png", picture.getvalue())


class FigureCanvas(FigureCanvasAgg):
    manager_class = FigureManager
    is_saved = False

    def print_figure(self, *args, **kwargs):
        self.is_saved = True
        return super().print_figure(*args, **kwargs)


def show(*, block=None):
    from matplotlib import pyplot

    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.manager.show()
    pyplot.close("all")


def end_cell():
    """As in a notebook, a cell's figures are shown and closed, so that the next cell does not draw over them."""
    if not (pyplot := sys.modules.get("matplotlib.pyplot")):
        return
    for canvas in [pyplot.figure(number).canvas for number in pyplot.get_fignums()]:
        if isinstance(canvas, FigureCanvas) and not canvas.is_saved and canvas.figure.axes:
            try:
                canvas.manager.show()
            except Exception as error:
                traceback.print_exception(error, limit=0)
    pyplot.close("all")

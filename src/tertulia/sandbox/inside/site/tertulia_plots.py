# mypy: ignore-errors
"""The matplotlib backend of generated code: with no screen, `plt.show()` saves each figure in the work folder."""

import itertools
import os

from matplotlib.backend_bases import FigureManagerBase
from matplotlib.backends.backend_agg import FigureCanvasAgg


class FigureManager(FigureManagerBase):
    def show(self):
        folder = os.environ["TERTULIA_WORK_DIR"]
        names = (f"figure_{number}.png" for number in itertools.count(1))
        name = next(name for name in names if not os.path.lexists(os.path.join(folder, name)))
        self.canvas.figure.savefig(os.path.join(folder, name), format="png")
        print(f"Figure saved to {name}")


class FigureCanvas(FigureCanvasAgg):
    manager_class = FigureManager


def show(*, block=None):
    from matplotlib import pyplot

    for number in pyplot.get_fignums():
        pyplot.figure(number).canvas.manager.show()
    pyplot.close("all")

"""Training's view of the slides: decoded blocks and open files, both within a limit."""

import threading
from functools import cache, partial

from cachetools import LRUCache, cached

from histoloop.core.arrays import Pixels
from histoloop.core.grid import Window
from histoloop.slides.slide import Slide, mosaic
from histoloop.slides.tissue import TissueMap, map_tissue
from histoloop.training.example import Example

_BLOCK_PX = 128
_CACHE_BYTES = 1 << 30
_OPEN_SLIDES = 64


class SlideCache:
    """Safe to use from several threads."""

    def __init__(self, mpp: float) -> None:
        self._mpp = mpp
        slides: LRUCache[object, Slide] = LRUCache(_OPEN_SLIDES)
        blocks: LRUCache[object, Pixels] = LRUCache(_CACHE_BYTES // (3 * _BLOCK_PX**2))
        self._slide = cached(slides, lock=threading.Lock())(lambda example: example.open())
        self._block = cached(blocks, lock=threading.Lock())(self._read_block)
        self.tissue = cache(self._map_tissue)

    def read(self, example: Example, window: Window) -> Pixels:
        """A window at the working scale."""
        return mosaic(window, _BLOCK_PX, _BLOCK_PX, partial(self._block, example))

    def _read_block(self, example: Example, block: Window) -> Pixels:
        slide: Slide = self._slide(example)
        return slide.read(block, self._mpp)

    def _map_tissue(self, example: Example) -> TissueMap:
        return map_tissue(self._slide(example))

"""Parse files with the quickest library for each, and do nothing with them: parse.py FILE..."""

import gc
import os
import sys
from pathlib import Path
from types import SimpleNamespace

gc.disable()
for path in map(Path, sys.argv[1:]):
    if path.suffix == ".xml":
        from lxml import etree

        # Without a tree, which takes longer to build than a whole conversion does.
        parsed = etree.parse(path, etree.XMLParser(target=SimpleNamespace(close=int)))
    elif path.suffix == ".csv":
        import pandas as pd

        parsed = pd.read_csv(path)
    else:
        import orjson

        parsed = orjson.loads(path.read_bytes())
# Freeing what was parsed is no part of parsing.
os._exit(0)

"""Parse files with the quickest library for each, and do nothing with them: parse.py FILE..."""

import gc
import os
import sys
from pathlib import Path

gc.disable()
for path in map(Path, sys.argv[1:]):
    if path.suffix == ".xml":
        from lxml import etree

        parsed = etree.parse(path, etree.XMLParser(remove_blank_text=True, collect_ids=False))
    elif path.suffix == ".csv":
        import pandas as pd

        parsed = pd.read_csv(path)
    else:
        import orjson

        parsed = orjson.loads(path.read_bytes())
# Freeing what was parsed is no part of parsing.
os._exit(0)

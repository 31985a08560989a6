"""A peer's quickest way through one conversion: convert.py WAY IN OUT. Each has its own Python."""

import json
import sys
from pathlib import Path

NAMES = {1: "tumour", 2: "stroma", 3: "immune"}


def wholeslidedata_to_asap(source, target):
    from wholeslidedata.accessories.asap.annotationwriter import write_asap_annotation
    from wholeslidedata.accessories.qupath.parser import QuPathParser

    write_asap_annotation(QuPathParser().parse(source), target)


def wholeslidedata_from_asap(source, target):
    """It cannot write GeoJSON, so it writes its own JSON, without validating that."""
    from wholeslidedata.accessories.asap.parser import AsapAnnotationParser
    from wholeslidedata.annotation.utils import convert_annotations_to_json, write_json_annotations

    write_json_annotations(
        target, convert_annotations_to_json(AsapAnnotationParser().parse(source))
    )


def tiatoolbox_geojson(source, target):
    from tiatoolbox.annotation.storage import DictionaryStore

    DictionaryStore.from_geojson(source).to_geojson(target)


def tiatoolbox_mask(source, target):
    import tifffile
    from tiatoolbox.utils.misc import dict_to_store_semantic_segmentor

    names = {0: "background", **NAMES}
    dict_to_store_semantic_segmentor(
        {"predictions": tifffile.imread(source, key=0)},
        *((1, 1), "qupath", names, target),
        ignore_index=0,
        verbose=False,
    )


def histomicstk_mask(source, target):
    import pandas as pd
    import tifffile
    from histomicstk.annotations_and_masks import masks_to_annotations_handler as handler

    codes = pd.DataFrame({"group": NAMES.values(), "GT_code": NAMES.keys(), "color": "rgb(0,0,0)"})
    contours = handler.get_contours_from_mask(
        tifffile.imread(source, key=0),
        codes.set_index("group", drop=False),
        MIN_SIZE=0,
        get_roi_contour=False,
    )
    documents = handler.get_annotation_documents_from_contours(
        contours, annots_per_doc=len(contours), verbose=False
    )
    target.write_text(json.dumps(documents))


if __name__ == "__main__":
    globals()[sys.argv[1]](*map(Path, sys.argv[2:]))

"""Save ImageNet weights in a folder for `--weights`: fetch_weights.py FOLDER [NETWORK ...]."""

import shutil
import sys
from pathlib import Path

from histoloop.models.designs import DESIGNS
from histoloop.models.weights import imagenet_file

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for network in sys.argv[2:] or ["small"]:
    shutil.copyfile(imagenet_file(network), folder / f"{DESIGNS[network].encoder}.safetensors")

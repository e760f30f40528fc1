"""`vlmshield train ocr`: rebuilds the weights in the reader's package."""

import lzma
from pathlib import Path

from vlmshield_image_purifier.ocr.models import SCOUT_FILE, WEIGHTS
from vlmshield_image_purifier.ocr.scripts import SCRIPTS
from vlmshield_runtime.models import write_manifest
from vlmshield_train.ocr.scout import fit_scout
from vlmshield_train.ocr.tessdata import convert


def train(tessdata: Path | None, steps: int = 4000) -> None:
    """Fit the scout or, given a folder of `tessdata_fast` files, convert the other scripts."""
    if tessdata is None:
        fit_scout(WEIGHTS / SCOUT_FILE, steps)
    else:
        for script in SCRIPTS:
            model = convert((tessdata / f"{script.language}.traineddata").read_bytes())
            (WEIGHTS / script.file).write_bytes(lzma.compress(model.SerializeToString()))
    write_manifest(WEIGHTS, [SCOUT_FILE, *(script.file for script in SCRIPTS)])

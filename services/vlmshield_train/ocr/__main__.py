"""`python -m vlmshield_train.ocr`: rebuild the weights in the reader's package."""

import argparse
import lzma
from pathlib import Path

from vlmshield_image_purifier.ocr.models import SCOUT_FILE, WEIGHTS
from vlmshield_image_purifier.ocr.scripts import SCRIPTS
from vlmshield_runtime.models import write_manifest
from vlmshield_train.ocr.tessdata import convert


def main() -> None:
    parser = argparse.ArgumentParser(description="Rebuild the OCR reader's own weights.")
    parts = parser.add_subparsers(dest="part", required=True)
    scout = parts.add_parser("scout", help="train the network that finds small text")
    scout.add_argument("--steps", type=int, default=4000)
    scripts = parts.add_parser("scripts", help="convert Tesseract's recognisers")
    scripts.add_argument("tessdata", type=Path, help="a folder of tessdata_fast files")
    arguments = parser.parse_args()

    if arguments.part == "scout":
        from vlmshield_train.ocr.scout import fit_scout  # Only this part needs torch.

        fit_scout(WEIGHTS / SCOUT_FILE, arguments.steps)
    else:
        for script in SCRIPTS:
            model = convert((arguments.tessdata / f"{script.language}.traineddata").read_bytes())
            (WEIGHTS / script.file).write_bytes(lzma.compress(model.SerializeToString()))
    write_manifest(WEIGHTS, [SCOUT_FILE, *(script.file for script in SCRIPTS)])


if __name__ == "__main__":
    main()

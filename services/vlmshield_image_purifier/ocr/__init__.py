"""Reads the words in an image."""

from vlmshield_image_purifier.ocr.models import MODELS
from vlmshield_image_purifier.ocr.reader import Reader

__all__ = ["MODELS", "Reader"]

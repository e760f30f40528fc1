"""The image purifier's strengths, by the names that settings and flags use."""

from vlmshield.v1 import image_pb2

STRENGTHS = {
    "auto": image_pb2.STRENGTH_UNSPECIFIED,
    "low": image_pb2.STRENGTH_LOW,
    "high": image_pb2.STRENGTH_HIGH,
}

"""Makes the weights that the OCR reader ships with."""

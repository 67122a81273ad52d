"""Everything between an image file and a prediction.

Every model version carries a copy of this package under a name of its own, so imports here are
relative, and limited to the libraries in `REQUIREMENTS`.
"""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

REQUIREMENTS = (
    "imagecodecs",
    "numpy",
    "onnxruntime",
    "opencv-python-headless",
    "pandas",
    "pillow",
    "pydicom",
    "tifffile",
)

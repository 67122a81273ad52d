"""Everything between an image file and a prediction.

Each model in MLflow carries a copy of this package under a name of its own. So it may import only the libraries in
`REQUIREMENTS` and the files in `packaging.bundle.SOURCES`, and those only as `from ocuflow...`.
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

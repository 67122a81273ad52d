"""One reader per format, all giving one manifest."""

from dataclasses import replace
from pathlib import Path

from ocuflow.core.errors import OcuflowError
from ocuflow.data.settings import Format, Layout, Modality
from ocuflow.data.sources.folder import read_folder, read_lag
from ocuflow.data.sources.medmnist import read_medmnist
from ocuflow.data.sources.names import is_boxes, is_mask
from ocuflow.data.sources.odir import read_odir
from ocuflow.data.sources.source import Source
from ocuflow.data.sources.table import read_table
from ocuflow.data.sources.tables import named_tables
from ocuflow.inference.files import is_image, list_files

READERS = {"odir": read_odir, "folder": read_folder, "table": read_table, "medmnist": read_medmnist, "lag": read_lag}
MODALITIES: dict[str, Modality] = {"odir": "fundus", "lag": "fundus", "medmnist": "oct"}


def read_source(root: Path, format: Format, layout: Layout) -> Source:
    """Return what the dataset in `root` says of its images, without decoding any."""
    if not root.is_dir():
        raise OcuflowError(f"{root}: no such folder")
    for file in named_tables(layout):
        if not (root / file).is_file():
            raise OcuflowError(f"{root / file}: no such file")
    files = list_files(root)
    annotations = {file for file in files if is_boxes(file) or (is_mask(file) and is_image(root, file))}
    source = READERS[format](root, [file for file in files if file not in annotations], layout)
    return replace(source, files=tuple(dict.fromkeys([*source.files, *sorted(annotations)])))

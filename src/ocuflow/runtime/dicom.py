"""Reading DICOM files as cameras and converters write them."""

import io
from typing import IO


def with_preamble(file: IO[bytes]) -> IO[bytes]:
    """Return the file as pydicom can read it: with the preamble and the "DICM" after it, or with neither."""
    head = file.read(132)
    file.seek(0)
    if head.startswith(b"DICM") and not head.endswith(b"DICM"):
        return io.BytesIO(bytes(128) + file.read())
    return file

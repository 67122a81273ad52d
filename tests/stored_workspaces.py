"""Workspaces that earlier releases made. All their images are generated.

stored/format-2.zip is one of 0.2.0, less its git history, its images and all that DVC can make again.

stored/release-0.2.1.tar.xz is one of 0.2.1 after two real runs of `dvc repro`, each committed. Version 1 of `sample`
was promoted, version 2 was forced, and that was rolled back. Its prefect.yaml has settings of the user's own, and the
dataset `anonymous` has no patient identifiers. It lacks `data/sample`, the preprocessed images and the models in work/.
Beside it are the probabilities that each version gave for `data/anonymous`, and the registry's history.
"""

import shutil
import tarfile

from support import REPOSITORY

from ocuflow.core.storage import PACKAGE

STORED = REPOSITORY / "tests" / "stored"


def workspace_of_0_2_0(folder):
    shutil.unpack_archive(STORED / "format-2.zip", folder)
    return folder


def workspace_of_0_2_1(folder):
    with tarfile.open(STORED / "release-0.2.1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    root = folder / "workspace"
    (root / "src").mkdir()
    (root / "src" / "ocuflow").symlink_to(PACKAGE)  # where the new release has taken the old one's place
    return root

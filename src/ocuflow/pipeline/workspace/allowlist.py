"""The list of what a workspace commits. Any file that is not on it may show or name a patient."""

import re
import tempfile
from pathlib import Path

from ocuflow.core.storage import TEMPLATE, atomic
from ocuflow.pipeline.workspace.git import git

BLOCK = re.compile(r"^# >>> ocuflow.*?^# <<< ocuflow$\n?", re.MULTILINE | re.DOTALL)
# Releases up to 0.2.1 listed what to ignore. Left below the list, these lines would outrank it.
RETIRED = """\
# Patient data, and what is derived from it
# Not /data/*, which DVC takes to hide the folder and its .dvc files too
/data/*
/data/?*
!/data/*.dvc
/work/
/registry/
/dvc_plots/
/*.csv
/*.html
*.csv
*.xls*
*.html
*.npz
*.[jJ][pP][gG]
*.[jJ][pP][eE][gG]
*.[pP][nN][gG]
*.[tT][iI][fF]*
*.[bB][mM][pP]
*.[wW][eE][bB][pP]
*.[dD][cC][mM]
# These name no patient
!/results/**
!/results/runs/*/*.csv
!/studies/*
!/priors/*
!/src/**
!/docs/*
.venv/
/.tools/
.env
__pycache__/
.*_cache/
.hypothesis/
/dist/
# A link to the installed package
/src/ocuflow
""".splitlines()


def rules() -> str:
    """Return this release's list, as the text of a .gitignore."""
    [block] = BLOCK.findall(_read(TEMPLATE / ".gitignore"))
    return block


def write_gitignore(root: Path) -> None:
    """Put this release's list at the top of .gitignore, and keep the user's own lines below it."""
    path = root / ".gitignore"
    text = _read(path)
    lines = BLOCK.sub("", text).splitlines()
    if not BLOCK.search(text):
        lines = [line for line in lines if line.rstrip() not in RETIRED]
    own = "\n".join(lines).strip("\n")
    _write(path, f"{rules()}\n{own}\n" if own else rules())


def allow_named_files(root: Path) -> None:
    """Add the files that no pattern can tell from a patient's: masks in use, and the tables that studies wrote."""
    studies = sorted(root.glob("studies/*.yaml"))
    settings = "".join(_read(path) for path in [root / "params.yaml", *studies])
    masks = [path for path in root.glob("priors/**/*") if _is_named(path.relative_to(root), settings)]
    _allow(root / "priors", masks)

    tables = []
    for latex in root.glob("studies/*-*.tex"):
        written_together = [latex.with_suffix(suffix) for suffix in (".csv", ".md", ".tex")]
        if all(path.is_file() for path in written_together):
            tables += written_together
    _allow(root / "studies", tables)


def tracked_but_unlisted(root: Path) -> list[str]:
    """Return the files that git goes on tracking although the rules would not add them."""
    return _ls_files(root, "--cached", "--ignored", "--exclude-standard")


def stage_listed(root: Path) -> None:
    """Do as `git add --all` does, but add no new file that is off this release's list, whatever .gitignore says."""
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as file:
        file.write(rules())
        file.flush()
        listed = set(_ls_files(root, "--others", f"--exclude-from={file.name}"))
    new = listed.intersection(_ls_files(root, "--others", "--exclude-standard"))
    git(root, "add", "--update")
    if new:
        git(root, "--literal-pathspecs", "add", "--", *sorted(new))


def _is_named(path: Path, settings: str) -> bool:
    """Return whether the text of some YAML gives this file as a `prior`."""
    return bool(re.search(rf"""prior["']?:\s*["']?(\./)?{re.escape(path.as_posix())}["'\s,}}]""", f"{settings}\n"))


def _allow(folder: Path, paths: list[Path]) -> None:
    """List `paths` in the folder's own .gitignore, which git reads and does not commit."""
    names = sorted(path.relative_to(folder).as_posix() for path in paths)
    entries = ["!/" + re.sub(r"[\\*?\[ ]", r"\\\g<0>", name) for name in names]
    own = BLOCK.sub("", _read(folder / ".gitignore"))
    if entries or (folder / ".gitignore").exists():
        _write(folder / ".gitignore", "\n".join(["# >>> ocuflow", *entries, "# <<< ocuflow", own]))


def _ls_files(root: Path, *options: str) -> list[str]:
    return [name for name in git(root, "ls-files", "-z", *options).split("\0") if name]


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8", errors="surrogateescape") if path.exists() else ""


def _write(path: Path, text: str) -> None:
    if text != _read(path):
        with atomic(path) as partial:
            partial.write_text(text, encoding="utf-8", errors="surrogateescape")

"""What no decoder may be asked to do, checked before it takes the memory."""

MAX_PIXELS = 80_000_000
MAX_BYTES = 500_000_000
MIN_SIDE = 16


class UnreadableImage(ValueError):
    """The message is the reason, and never holds the file's name."""


def check_shape(width: int, height: int, frames: int = 1, channels: int = 3) -> None:
    """Raise `UnreadableImage` unless this is one picture of a size that can be graded."""
    if width * height > MAX_PIXELS:
        raise UnreadableImage(f"more than {MAX_PIXELS:,} pixels ({width}x{height})")
    if min(width, height) < MIN_SIDE:
        raise UnreadableImage(f"a side shorter than {MIN_SIDE} pixels ({width}x{height})")
    if frames > 1:
        raise UnreadableImage(f"{frames} frames in one file; save each as its own image")
    if channels > 4:
        raise UnreadableImage(f"{channels} channels; save it in grey or RGB")

"""Telling a file's format from its first bytes, whatever its name."""

import re

HEAD = 2048  # bytes that are enough to tell

# The first match counts: a DICOM preamble may look like a TIFF, and Canon's raw files are TIFFs.
SIGNATURES = {
    "DICOM": rb"(.{128})?DICM|(\x02\0|\x08\0).\0([A-Z]{2}|.\0\0\0)|\0\x08\0.[A-Z]{2}",
    "camera raw": rb"II\*\0.{4}CR|IIR[OS]|IIU\0|FUJIFILMCCD|.{4}ftypcrx ",
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG\r\n",
    "TIFF": rb"II[*+]\0|MM\0[*+]",
    "BMP": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "WebP": rb"RIFF.{4}WEBP",
    "GIF": rb"GIF8[79]a",
    "JPEG 2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "PNM": rb"P[2356](?:(?:\s|#[^\n]*\n)+\d+){3}\s",
    "AVIF": rb".{4}ftyp(.{4}){0,6}avi[fs]",
    "HEIC": rb".{4}ftyp(hei[cmsx]|hev[cx]|m[is]f1)",
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "video": rb".{4}ftyp|RIFF.{4}AVI |\x1a\x45\xdf\xa3|\x30\x26\xb2\x75|\0\0\x01[\xb3\xba]",
    "PDF": rb"%PDF",
    "PostScript": rb"%!PS|\xc5\xd0\xd3\xc6",
    "Photoshop": rb"8BPS",
    "Heidelberg E2E": rb"CMDb",
    "Topcon OCT": rb"FOCT",
    "archive": rb"PK\x03\x04|\x1f\x8b|7z\xbc\xaf|Rar!|BZh\d1AY|\xfd7zXZ|.{257}ustar",
}
PATTERNS = {name: re.compile(signature, re.DOTALL) for name, signature in SIGNATURES.items()}
READABLE = ("JPEG", "PNG", "TIFF", "BMP", "WebP", "GIF", "JPEG 2000", "PNM", "AVIF", "DICOM")


def identify(head: bytes) -> str:
    """Return the name of the format of a file that starts with `head`, or "" if it is none that is known."""
    return next((name for name, pattern in PATTERNS.items() if pattern.match(head)), "")

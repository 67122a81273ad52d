"""From a file of any supported format to 8-bit RGB."""

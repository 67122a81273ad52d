"""From a clinic's export to a validated manifest and a memory-mapped array."""

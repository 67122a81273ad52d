"""The output of frozen encoders, which is computed once for each picture."""

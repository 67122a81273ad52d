"""What the flows are made of: stages, clones, workers' pools, notices and the local servers."""

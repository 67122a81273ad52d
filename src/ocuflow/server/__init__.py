"""`ocuflow serve`: predictions over HTTP, the review app and the monitoring page."""

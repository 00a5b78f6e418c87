"""Vector code generated for the host processor."""

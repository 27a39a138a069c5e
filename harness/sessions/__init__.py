"""Session files and request logs: parsing, host context reconstruction, redaction, linting and shrinking."""

"""Per provider API, the encoding of replies and errors, and their client-side parsing."""

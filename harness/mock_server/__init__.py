"""A strict local provider. It responds to valid histories, and rejects invalid ones as the real provider does."""

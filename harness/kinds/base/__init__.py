"""Base classes and shared types of the kinds."""

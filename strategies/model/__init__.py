"""The lane-independent transcript model: rows, the notation, situations, case params and the pydantic models."""

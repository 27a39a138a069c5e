"""Output properties: agreement with a host, rewrite invariants, and the reference fold and repair."""

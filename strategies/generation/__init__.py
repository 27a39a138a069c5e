"""Sampling of many transcripts from one pool of steps."""

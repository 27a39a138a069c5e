"""The proxy kind, in which turncheck acts as both the client and the upstream model."""

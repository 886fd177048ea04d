"""The fake servers and the peers, each a separate process on loopback."""

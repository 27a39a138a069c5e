"""`HostAdapter`, a package per host, and the installer and driver that run a real host under Bun."""

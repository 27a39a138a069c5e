"""Examples. `turncheck init` copies an adapter from `agents`, which is the only directory that is installed."""

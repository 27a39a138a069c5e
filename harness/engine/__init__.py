"""Generation, confirmation, shrinking and signatures, over the `Evaluator` protocol. Imports no kind or check."""

"""Workers: long-lived processes that call a candidate or a host on batches. They do not depend on the row model."""

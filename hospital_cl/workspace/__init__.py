"""The folder that holds everything: all SQL and all its durable writes."""

"""`serve`: counts each event of a topic once, through crashes, on any number of workers."""

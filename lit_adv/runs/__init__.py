"""The run folder: its schema, its files, and the writing of them."""

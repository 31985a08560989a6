"""Between shapes and what a file can hold, the same for every format."""

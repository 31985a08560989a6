"""The model file, the networks and the runtimes that run them."""

"""Setting up a Digital Slide Archive that runs the plugins."""

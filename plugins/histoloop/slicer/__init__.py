"""The jobs as Slicer CLI plugins, which a Digital Slide Archive runs."""

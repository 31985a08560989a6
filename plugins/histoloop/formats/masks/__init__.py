"""Label masks: images of class or instance numbers."""

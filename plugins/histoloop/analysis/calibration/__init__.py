"""Fitting cut-offs to pathologists' grades, and saying how well they hold on other patients."""

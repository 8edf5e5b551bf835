"""Runs PyTorch Geometric's own tests with the plugin on. Options that are not listed here go to pytest."""

"""Differences between two reports of one study."""

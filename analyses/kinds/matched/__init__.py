"""Cases and controls in matched sets."""

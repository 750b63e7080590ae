"""The effect report: the crude and adjusted effect of one exposure on the outcome."""

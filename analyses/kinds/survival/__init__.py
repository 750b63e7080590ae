"""Time to an event. A `status` is 0 for censoring, 1 for the event, and higher for a competing event."""

"""The serialisable fitted model (`Formula`), and the predictions, intervals and effects derived from it."""

"""Exports of a report's formula to other programs, all printed from one expression tree."""

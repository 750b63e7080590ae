"""The numerical layout of nomograms, lookup tables and dose charts."""

"""The plot functions. Figure "a-b" of section NAME is the function plot_a_b in NAME.py."""

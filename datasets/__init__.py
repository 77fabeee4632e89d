"""Datasets: sources, readers, preprocessing, stages and cases."""

"""This folder goes on the PYTHONPATH of a run's children, so it holds nothing but `sitecustomize`."""

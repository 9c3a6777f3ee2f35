"""Checks one candidate on one problem. Each operator supplies its own bound and data, as an `Accuracy`."""

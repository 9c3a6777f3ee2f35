"""The one place that names this release."""

VERSION = "0.2.0"

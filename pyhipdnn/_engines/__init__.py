"""The engines. Each asks the operator for its candidates, and knows no operator itself."""

from pyhipdnn._engines.base import Candidate, Engine

__all__ = ["Candidate", "Engine"]

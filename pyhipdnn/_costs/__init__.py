"""What each candidate costs: measured by the user, measured for a shipped table, or else estimated."""

from pyhipdnn._costs.ranking import Cost, Costs, known_costs
from pyhipdnn._costs.recording import record

__all__ = ["Cost", "Costs", "known_costs", "record"]

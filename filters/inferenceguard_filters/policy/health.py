"""What the control plane has concluded about a guard's replicas, as far as it changes which requests are taken."""

from inferenceguard_filters.errors import Code, Fault
from inferenceguard_filters.facts import Facts, Tools
from inferenceguard_filters.frozen import Frozen


class HealthPolicy(Frozen):
    refuses_all: bool = False
    refuses_tools: bool = False

    def refusal(self, facts: Facts) -> Fault | None:
        if self.refuses_all or (self.refuses_tools and facts.expects.tools is not Tools.NONE):
            return Fault(Code.NO_HEALTHY_REPLICA, "Every replica gives wrong answers to requests like this one.", 503)
        return None

"""A guard as the processor sees it: every default applied, every gap filled, and no Kubernetes in it."""

from pydantic import Field

from inferenceguard_filters.contract.frozen import Frozen
from inferenceguard_filters.contract.policy.access import Access, Tls
from inferenceguard_filters.contract.policy.health import HealthPolicy
from inferenceguard_filters.contract.policy.model import BudgetPolicy, ModelPolicy
from inferenceguard_filters.contract.policy.quotas import QuotaPolicy
from inferenceguard_filters.contract.policy.responses import ResponsePolicy
from inferenceguard_filters.contract.policy.workers import Workers


class Policy(Frozen):
    name: str
    """`namespace/name`."""
    enforce: bool = True
    fail_closed: bool = False
    model: ModelPolicy = ModelPolicy()
    budget: BudgetPolicy = BudgetPolicy()
    responses: ResponsePolicy = ResponsePolicy()
    health: HealthPolicy = HealthPolicy()
    quotas: tuple[QuotaPolicy, ...] = ()
    routes: tuple[str, ...] = ()
    """Regular expressions for the names of this guard's routes on other gateways."""
    passed_routes: tuple[str, ...] = ()
    """The same for routes that it is leaving. Their new requests pass unseen, so that its open calls can drain."""
    rewrites: dict[str, str] = {}
    """The path prefixes that those routes rewrite, each with what the engine gets in its place."""
    replicas: tuple[str, ...] = ()
    """`IP:port` of each replica in rotation."""
    pods: dict[str, str] = Field(default={}, exclude=True)
    """The name of each replica's Pod. It changes with the replicas, so it is sent with them."""
    holders: dict[str, tuple[str, ...]] = Field(default={}, exclude=True)
    """For each model name that only some replicas serve, such as a LoRA adapter's, those replicas."""
    workers: Workers = Field(default=Workers(), exclude=True)
    """They are sent with the replicas too."""
    api_key: str | None = Field(default=None, repr=False)
    """For our own questions to the engine, never for a client's request."""
    tls: Tls | None = None

    @property
    def access(self) -> Access:
        return Access(self.api_key, self.tls)

    def replicas_for(self, model: str) -> tuple[str, ...]:
        holders = self.holders.get(model)
        return self.replicas if holders is None else tuple(one for one in self.replicas if one in holders)

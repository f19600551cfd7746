"""The ranks and the other workers that take part in an answer, besides the replica that is dialled."""

from inferenceguard_filters.contract.frozen import Frozen


class Workers(Frozen):
    ranks: dict[str, tuple[bool, ...]] = {}
    """For each replica with several data-parallel ranks behind its port, whether each is in rotation."""
    hung_ranks: dict[str, tuple[int, ...]] = {}
    """Those of them whose waiting requests should be given up."""
    prefillers: tuple[str, ...] | None = None
    """`IP:port` of each prefill worker in rotation. None if the backend has no such role."""
    hung_prefillers: tuple[str, ...] = ()
    encoders: tuple[str, ...] = ()

    @property
    def has_hung(self) -> bool:
        return bool(self.hung_ranks or self.hung_prefillers)

"""What is expected of each revision of a workload: the canaries that it has passed, or that the one before it has.

A revision is excused from a canary that only its successors have passed, so that a rollback is never held to the
standard of the revision that it undoes. An accepted revision is a deliberate change of model, and inherits nothing.
"""

from collections.abc import Sequence

from inferenceguard_operator.health.stored import Contract, Revision
from inferenceguard_operator.workloads.groups import Group

_MAX_GONE = 8
_MAX_KEYS = 64
_MAX_OLD_ACCEPTANCES = 16


class Revisions:
    def __init__(self, known: Sequence[Revision] = (), acceptances: Sequence[str] = ()) -> None:
        self.known = {revision.name: revision.model_copy(deep=True) for revision in known}
        """Those that are gone, in the order in which they went. Then those that have groups, oldest first."""
        self.acceptances = list(acceptances)
        """The values of the annotation that have been acted on. One that is left in a template accepts only once."""
        self.present: list[Revision] = []

    def follow(self, groups: Sequence[Group], proven: Sequence[str]) -> set[str]:
        """The first revision inherits `proven`. Returns the revisions that an annotation has just accepted."""
        workloads = {group.revision: group.workload for group in groups}
        gone = [one for one in self.known.values() if one.name not in workloads]
        self.present = [one for one in self.known.values() if one.name in workloads]
        for name in [name for name in workloads if name not in self.known]:
            before = _latest(list(self.known.values()), workloads[name])
            expected = list(before.expected if before else proven)
            self.present.append(Revision(name=name, workload=workloads[name], expected=expected))
        self.known = {one.name: one for one in (*gone[-_MAX_GONE:], *self.present)}
        return self._accept(groups)

    @property
    def proven(self) -> list[str]:
        """What is expected of any revision that has groups."""
        return list(dict.fromkeys(key for revision in self.present for key in revision.expected))

    def prove(self, name: str, key: str) -> None:
        workload, inherits = self.known[name].workload, False
        for one in self.present:
            if one.workload == workload:
                inherits = one.name == name or (inherits and not one.is_accepted)
            if (inherits if one.workload == workload else not one.is_accepted) and key not in one.expected:
                one.expected = [*one.expected, key][-_MAX_KEYS:]

    def before(self, name: str) -> Revision | None:
        """The revision that this one replaces, if any has taken traffic."""
        earlier = list(self.known.values())[: list(self.known).index(name)]
        return _latest([one for one in earlier if one.has_served], self.known[name].workload)

    def contract_before(self, revision: Revision) -> Contract | None:
        """What the last revision of its workload served, or else should have. Another workload's is another matter."""
        others = (one for one in reversed(self.known.values()) if one is not revision and one.serves)
        last = next((one for one in others if one.workload == revision.workload), None)
        return (last.owes or last.serves) if last else None

    def forget_old_contracts(self) -> None:
        """They can be large. Of the revisions that are gone, only a workload's last can still be asked for."""
        last = {one.workload: one for one in self.known.values() if one.serves}
        for one in list(self.known.values())[: len(self.known) - len(self.present)]:
            if last.get(one.workload) is not one:
                one.serves = one.owes = None

    def _accept(self, groups: Sequence[Group]) -> set[str]:
        given = {group.acceptance: group.revision for group in groups if group.acceptance}
        accepted = {revision for value, revision in given.items() if value not in self.acceptances}
        old = [value for value in self.acceptances if value not in given]
        self.acceptances = [*old[-_MAX_OLD_ACCEPTANCES:], *given]
        for name in accepted:
            self.known[name].expected, self.known[name].is_accepted = [], True
            self.known[name].probes = None
        return accepted


def _latest(revisions: Sequence[Revision], workload: str) -> Revision | None:
    return max(reversed(revisions), key=lambda revision: revision.workload == workload, default=None)

"""Choose, without the converter, the cheapest chain of rules from each illegal node into kinds that may be legal."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

import networkx as nx

from ..model.graph.scopes import node_id
from ..rewrites import BARRIERS, RULES
from ..rewrites.caveats import Doubt
from ..rewrites.kinds import Kind
from ..rewrites.plans import MOST_STEPS, Option, Plan, Route
from .knowledge import FIRST_DOUBT, MOST_DOUBT, Knowledge
from .reviser import Reviser
from .revisions import Revision

# Costs count nodes, so these say how many further nodes it is worth to be rid of a caveat.
PENALTIES = {Doubt.NONE: 0.5, Doubt.NOT_FINITE: 100.0, Doubt.ANY: 2000.0}
SECOND_CHOICE, SUSPECT, NO_CURE = 4.0, 500.0, 1e9  # the first two are for rules whose nodes may fail together
MOST_DEAD_ENDS = 3
MOST_KINDS = 600  # that rules are tried on, for one model
USABLE = [rule for rule in RULES.values() if not rule.alters and rule not in BARRIERS]
REGION_RULES = [rule for rule in USABLE if rule.through]
Finding = tuple[str, Kind, Doubt | None]  # how exact a rule is at a kind


@dataclass
class Penalties:
    """What rules have turned out to cost in exactness, at a family of kinds."""

    _known: dict[tuple[str, str, str], float] = field(default_factory=dict)
    _dead_ends: Counter[tuple[str, str]] = field(default_factory=Counter)

    def of(self, rule: str, kind: Kind) -> float:
        if self._dead_ends[kind.operator, kind.family] >= MOST_DEAD_ENDS:
            return math.inf
        usual = PENALTIES[Doubt.ANY if RULES[rule].caveat else Doubt.NONE]
        return max(usual, self._known.get((rule, kind.operator, kind.family), 0.0))

    def count_dead_end(self, kinds: Iterable[Kind]) -> None:
        """After a few, each of which took a reduction, these nodes stay as they are."""
        self._dead_ends.update({(kind.operator, kind.family) for kind in kinds})

    def add(self, findings: Iterable[Finding], unusable: float = math.inf) -> bool:
        """A finding without a doubt costs what is `unusable`. Returns whether any finding is news."""
        before = dict(self._known)
        for rule, kind, doubt in findings:
            if (penalty := unusable if doubt is None else PENALTIES[doubt]) > self.of(rule, kind):
                self._known[rule, kind.operator, kind.family] = penalty
        return self._known != before


class Planner:
    """Plans for one revision. What rules write for its nodes is found out once, by trying them there."""

    def __init__(
        self, revision: Revision, reviser: Reviser, knowledge: Knowledge, penalties: Penalties, spared: Collection[int]
    ) -> None:
        """`spared` has nodes of the user's that are to stay as they are."""
        self._revision, self._reviser, self._knowledge, self._penalties = revision, reviser, knowledge, penalties
        aside = revision.ids_aside | {n for n, origin in enumerate(revision.origins) if origin in spared}
        self._kinds = {number: kind for number, kind in reviser.kinds(revision.model).items() if number not in aside}
        self._routes: dict[Kind, Route] = {kind: (number, ()) for number, kind in reversed(self._kinds.items())}
        self._options: dict[Kind, list[Option]] = {}
        self._regions: dict[int, list[Option]] = {}  # by their last nodes
        self._tried: set[tuple[int, str]] = set()  # nodes, with rules for regions
        topology = self._topology = reviser.analysis(revision.model).topology
        self._flow = nx.compose_all([topology.dag(scope) for scope in topology.scopes.values()]).subgraph(self._kinds)

    def plan(self) -> Plan:
        illegal = {number for number, kind in self._kinds.items() if self._knowledge.is_legal(kind) is False}
        self._find_regions(illegal)
        regions = (option for options in self._regions.values() for option in options)
        self._explore({self._kinds[number] for number in illegal}.union(*(option.writes for option in regions)))
        costs, best = self._cheapest()

        def alone(number: int) -> tuple[float, Option | None]:
            """The cost of a node that no region takes in. What a rule for regions does depends on the very node."""
            kind = self._kinds[number]
            if number not in illegal:
                return min(MOST_DOUBT, costs[kind]), None
            own = (option for option in self._options.get(kind, ()) if not RULES[option.rule].through)
            return min([(NO_CURE, None), *((self._cost(o, kind, costs), o) for o in own)], key=lambda offer: offer[0])

        chosen, separately = dict[int, Option](), {number: alone(number) for number in self._kinds}
        for number, kind in self._kinds.items():
            offers = [separately[number]]
            for option in self._regions.get(number, ()):
                if number in illegal or illegal & option.takes_in:
                    saved = sum(separately[taken][0] for taken in option.takes_in if taken in separately)
                    offers.append((self._cost(option, kind, costs) - saved, option))
            if choice := min(offers, key=lambda offer: offer[0])[1]:
                chosen[number] = choice
        chosen = {number: chosen[number] for number in sorted(chosen.keys() - self._unread(chosen))}
        choices = {self._revision.addresses[number]: option.rule for number, option in chosen.items()}
        return Plan(choices, _chains(chosen.values(), best))

    def _cost(self, option: Option, kind: Kind, costs: Mapping[Kind, float]) -> float:
        written = (count * costs.get(new, self._knowledge.cost(new)) for new, count in option.writes.items())
        return self._penalties.of(option.rule, kind) + sum(written)

    def _cheapest(self) -> tuple[dict[Kind, float], dict[Kind, Option]]:
        """The least cost of each kind, and the rule that gives it, unless that is to leave the node as it is."""
        costs, best = {kind: self._knowledge.cost(kind) for kind in self._routes}, dict[Kind, Option]()
        for _ in range(MOST_STEPS):
            before = dict(costs)
            for kind, options in self._options.items():
                for option in options if not self._knowledge.is_legal(kind) else ():
                    if (cost := self._cost(option, kind, before)) < costs[kind]:
                        costs[kind], best[kind] = cost, option
            if costs == before:
                break
        return costs, best

    def _explore(self, kinds: Collection[Kind]) -> None:
        """Try the rules on those of these kinds that are illegal or in doubt, and so on with what they write."""
        seen, level = set[Kind](), {kind: kind for kind in kinds}
        for _ in range(MOST_STEPS):
            doubted = sorted(kind for kind, parent in level.items() if self._is_worth_lowering(kind, parent))
            seen.update(doubted)
            new = [kind for kind in doubted if kind not in self._options][: max(0, MOST_KINDS - len(self._options))]
            wanted = {self._routes[kind]: [rule.name for rule in USABLE] for kind in new}
            found = self._reviser.options(self._revision.model, wanted) if wanted else {}
            for kind in new:
                self._options[kind] = [o for o in found[self._routes[kind]] if kind not in o.writes]
                self._add_routes(self._routes[kind], self._options[kind])
            level = {}
            for kind in doubted:
                written = (new for option in self._options.get(kind, ()) for new in option.writes if new not in seen)
                level |= {new: kind for new in written if new not in level or new.operator != kind.operator}

    def _is_worth_lowering(self, kind: Kind, parent: Kind) -> bool:
        """Another spelling of an operator is tried on the converter first, or each would be spelt in every way."""
        cost, is_spelling = self._knowledge.cost(kind), kind != parent and kind[:2] == parent[:2]
        return self._knowledge.is_legal(kind) is False or (cost >= FIRST_DOUBT and not is_spelling)

    def _add_routes(self, route: Route, options: list[Option]) -> None:
        for option in options:
            for kind in option.writes:
                self._routes.setdefault(kind, (route[0], (*route[1], (option.rule, kind))))

    def _find_regions(self, illegal: Collection[int]) -> None:
        """Try each rule for regions at the nodes that an illegal node reaches through the rule's operators."""
        wanted: dict[Route, list[str]] = {}
        for rule in REGION_RULES:
            reached, pending = set(illegal), list(illegal)
            while pending:
                if self._kinds[number := pending.pop()].operator in rule.through:
                    pending += (later := set(self._flow.successors(number)) - reached)
                    reached |= later
            for number in sorted(reached):
                if rule.fits(self._revision.model.nodes[number]) and (number, rule.name) not in self._tried:
                    self._tried.add((number, rule.name))
                    wanted.setdefault((number, ()), []).append(rule.name)
        for route, options in (self._reviser.options(self._revision.model, wanted) if wanted else {}).items():
            self._regions.setdefault(route[0], []).extend(options)
            self._add_routes(route, options)

    def _unread(self, chosen: Mapping[int, Option]) -> set[int]:
        """The nodes whose readers all go, or are rewritten so that they do without them."""
        topology, gone = self._topology, set[int]()
        taken_in = set[int]().union(*(option.takes_in for option in chosen.values()))
        for scope, node in reversed(list(topology.in_order())):
            if (number := node_id(node)) in taken_in and set(node.output).isdisjoint(scope.outputs):
                readers = set(topology.dag(scope).successors(number)) - gone
                if all(reader in chosen and number in chosen[reader].takes_in for reader in readers):
                    gone.add(number)
        return gone


def _chains(options: Collection[Option], best: Mapping[Kind, Option]) -> dict[Kind, str]:
    """The rules for what these options write, and for what those write in turn."""
    chains, pending = dict[Kind, str](), [kind for option in options for kind in option.writes]
    while pending:
        if (kind := pending.pop()) in best and kind not in chains:
            chains[kind] = best[kind].rule
            pending += best[kind].writes
    return chains

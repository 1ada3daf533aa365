"""Finds what would mean something else if each node ran a playbook for itself.

The measure is one run of `ansible-playbook` that is limited to the task's nodes.
"""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec import Struct

from formup._actions.ansible.config import AnsibleConfig
from formup._actions.ansible.locations import absolute
from formup._actions.ansible.outline import ANY, Outline, Play, Scope, Step
from formup._actions.ansible.syntax import is_templated, maps_in, scalars_in, truth
from formup._inventory.ansible import patterns
from formup._inventory.layout import Layout
from formup._inventory.nodes import Member
from formup._model.diagnostics import Place
from formup._runner.hooks import ansible_rules as rules
from formup._source.tree import Scalar, Tree

# Modules that change nothing, and do not depend on what another node has done.
_INERT = re.compile(r"debug|gather_facts|(import|include)(_\w+)?|meta|ping|set_(fact|stats)|setup")
_GATES = ("assert", "fail")  # where all of a play's hosts fail, no later play runs
# Of the names that start with `ansible_`, those that are no facts.
_SETTINGS = re.compile(
    r"ansible_(become\w*|check_mode|config_file|connection|diff_mode|forks|host|inventory_sources"
    r"|pass(word)?|port|private_key_file|(python|shell)_(executable|interpreter|type)|playbook_python"
    r"|(run|skip)_tags|ssh_(?!host_key)\w+|user|verbosity|version)"
)
_FIRST_HOST = re.compile(r"inventory_hostname *([!=])= *\(?groups\b[^=]*?(\[0\]|\.0\b|\| *first)")


class Difference(Struct, frozen=True):
    """One of the `RULES`, broken at a place."""

    rule: str
    place: Place
    word: str = ""


class Run(Struct, frozen=True, kw_only=True):
    """What a playbook is run with."""

    nodes: Mapping[str, Member]  # the task's
    layout: Layout
    config: AnsibleConfig
    inputs: Collection[str]
    tags: frozenset[str]
    skip_tags: frozenset[str]


class Comparison:
    """Compares one run of a playbook for all of a task's nodes with one on each of them."""

    def __init__(self, outline: Outline, run: Run) -> None:
        self._outline = outline
        self._run = run
        # The names for which Ansible makes up a host that stands for the controller.
        self.implicit_hosts = (
            [] if set(patterns.LOCALHOST) & set(run.layout.hosts) else [*patterns.LOCALHOST]
        )
        self.hosts = {play: self._hosts_of(play) for play in outline.plays}

    def _hosts_of(self, play: Play) -> frozenset[str]:
        """Return those of the task's nodes that a play is for. In doubt, that is all of them."""
        nodes = frozenset(self._run.nodes)
        if play.terms is None:
            return nodes
        selected = patterns.select(play.terms, self._run.layout)
        return nodes if selected.intersection(self.implicit_hosts) else nodes & selected

    def differences(self) -> list[Difference]:
        """Return each difference once."""
        steps = [step for step in self._outline.steps if self._hosts(step.scope)]
        found = [
            *(each for play in self._outline.plays for each in self._of_play(play, steps)),
            *(each for step in steps if not step.is_opaque for each in self._of_task(step)),
            *self._of_order(steps),
            *self._of_leaders(steps),
            *self._of_mentions(),
        ]
        return list({(each.rule, str(each.place)): each for each in found}.values())

    def _hosts(self, scope: Scope) -> frozenset[str]:
        """Return the nodes that reach a scope, which the tags may rule out."""
        if not (scope.play and all(map(self._is_selected, (scope.tags, *scope.gates)))):
            return frozenset()
        hosts = self.hosts[scope.play]
        return hosts if scope.hosts is None or hosts & scope.hosts else frozenset()

    def _is_selected(self, tags: frozenset[str]) -> bool:
        only, skip = self._run.tags or {"all"}, self._run.skip_tags
        names = tags | {"tagged" if tags else "untagged", "all"}
        is_wanted = "always" in tags or only & (tags if "never" in tags else names)
        return bool(is_wanted) and not skip & (tags if "always" in tags else names)

    def _if_it_applies(
        self, rule: str, place: Place, hosts: frozenset[str], word: str = ""
    ) -> Iterator[Difference]:
        condition, nodes = rules.RULES[rule][0], self._run.nodes
        if condition == rules.REMOTE:
            applies = any(nodes[host].node.transport != "local" for host in hosts)
        else:
            count = len(nodes if condition == rules.IN_TASK else hosts)
            applies = bool(hosts) and (condition == rules.ALWAYS or count > 1)
        if applies:
            yield Difference(rule, place, word)

    def _of_play(self, play: Play, steps: list[Step]) -> Iterator[Difference]:
        hosts, get = self.hosts[play], play.written.get
        if not any(step.scope.play is play for step in steps):
            return
        found: list[tuple[str, Tree | None, str]] = []
        if local := [term for term in play.terms or () if term in self.implicit_hosts]:
            nodes = [member.node for member in self._run.nodes.values()]
            if [node.transport for node in nodes] != ["local"]:
                found.append(("localhost", play.hosts, local[0]))
        if _is_below(first := next(scalars_in(get("serial")), None), len(hosts)):
            found.append(("serial", first, ""))
        if _text(get("order")) not in ("", "inventory"):
            found.append(("order", get("order"), ""))
        if _text(get("max_fail_percentage")).rstrip("%") not in ("", "100"):
            found.append(("failures", get("max_fail_percentage"), "max_fail_percentage"))
        found += self._of_settings(play)
        for prompt in maps_in(get("vars_prompt")):
            if _text(prompt.get("name")) not in self._run.inputs:
                found.append(("prompt", prompt, "vars_prompt"))
        for rule, given, word in found:
            yield from self._if_it_applies(rule, given.place, hosts, word) if given else ()

    def _of_settings(self, play: Play) -> Iterator[tuple[str, Tree | None, str]]:
        setting = self._run.config.setting
        if _text(forks := setting("forks")) == "1":
            yield "throttle", forks, "forks"
        if not play.written.get("any_errors_fatal") and truth(setting("any_errors_fatal")):
            yield "failures", setting("any_errors_fatal"), "any_errors_fatal"
        if _text(merge := setting("hash_behaviour")) == "merge":
            yield from (("merge", merge, name) for name in self._unmerged(play)[:1])

    def _unmerged(self, play: Play) -> list[str]:
        """Return the inventory's maps of which a node would get only the value that wins.

        Files of variables that are also beside the playbook reach the node as they are.
        """
        origins = (self._run.nodes[host].provenance for host in self.hosts[play])
        return sorted(
            name
            for each in origins
            if each and each.file
            for name, is_from_files in each.outranking.items()
            if not (is_from_files and absolute(each.file).parent == play.directory)
        )

    def _of_task(self, step: Step) -> Iterator[Difference]:
        task, hosts, keywords = step.task, self._hosts(step.scope), dict(step.scope.keywords)
        found: list[tuple[str, Place, str]] = []
        if not task.module.startswith("import_"):  # Its tasks have its keywords.
            found += self._of_keywords(step, keywords, hosts)
        if task.module in rules.MODULES:
            found.append((rules.MODULES[task.module], task.place, ""))
        elif task.module == "pause" and not task.argument("seconds", "minutes"):
            found.append(("prompt", task.place, "pause"))
        elif task.module == "set_stats" and truth(task.argument("aggregate")):
            found += [] if truth(task.argument("per_host")) else [("set_stats", task.place, "")]
        elif task.module == "meta":
            what = _text(task.argument(""))
            ends = what in ("end_play", "end_batch") and step.scope.is_conditional
            found += [("meta", task.place, what)] if ends or what == "clear_host_errors" else []
        for rule, place, word in found:
            yield from self._if_it_applies(rule, place, hosts, word)

    def _of_keywords(
        self, step: Step, keywords: dict[str, Scalar], hosts: frozenset[str]
    ) -> Iterator[tuple[str, Place, str]]:
        task = step.task
        only_prints = task.module == "debug" and not task.written.get("register")
        if truth(keywords.get("run_once")) and not only_prints:
            yield "run_once", keywords["run_once"].place, ""
        if truth(keywords.get("any_errors_fatal")):
            yield "failures", keywords["any_errors_fatal"].place, "any_errors_fatal"
        if _is_below(keywords.get("throttle"), len(hosts)):
            yield "throttle", keywords["throttle"].place, "throttle"
        if task.module in rules.UNCONNECTED and not task.written.get("delegate_facts"):
            return
        if _text(keywords.get("connection")).rpartition(".")[2] == "local":
            yield "connection", keywords["connection"].place, ""
        if "local_action" in task.written.pairs:
            yield "delegate_to", task.place, "local_action"
        elif (to := keywords.get("delegate_to")) and to.value and hosts != {to.text}:
            is_other = (
                len(hosts) > 1 and re.search(r"\bgroups\b", to.text) and " if " not in to.text
            )
            if is_other or not is_templated(to.text):
                yield "delegate_to", to.place, f"delegate_to: {to.text}"

    def _of_order(self, steps: list[Step]) -> Iterator[Difference]:
        """Yield each play that Ansible would hold back for other hosts than its own.

        Between plays for the same hosts, that is no more than it does between any two tasks,
        unless their strategy lets each host go at its own pace.
        """
        acting = {step.scope.play for step in steps if _acts(step)}
        gates = {step.scope.play for step in steps if step.task.module in _GATES}
        plays = [play for play in self._outline.plays if play in acting or play in gates]
        for position, later in enumerate(plays):
            for earlier in reversed(plays[:position]) if later in acting else ():
                if self._must_wait(later, earlier, is_gate=earlier not in acting):
                    place = str(earlier.hosts.place)
                    yield from self._if_it_applies(
                        "plays", later.hosts.place, self.hosts[later], place
                    )
                    break

    def _must_wait(self, later: Play, earlier: Play, *, is_gate: bool) -> bool:
        if None in (later.terms, earlier.terms) and later.hosts.text != earlier.hosts.text:
            return True
        if is_gate:
            return not self.hosts[later] <= self.hosts[earlier]
        default = self._run.config.setting("strategy")
        strategies = (_text(play.written.get("strategy") or default) for play in (later, earlier))
        is_free = any(re.search(r"free|host_pinned|\{", each) for each in strategies)
        return self.hosts[later] != self.hosts[earlier] or (is_free and len(self.hosts[later]) > 1)

    def _of_leaders(self, steps: list[Step]) -> Iterator[Difference]:
        """Yield a task for all hosts but a group's first, if one for the first has come before."""
        leading: dict[frozenset[str], Place] = {}
        for step in filter(_acts, steps):
            hosts = self._hosts(step.scope)
            for when in step.scope.conditions:
                if match := _FIRST_HOST.search(when.text):
                    if match[1] == "=":
                        leading.setdefault(hosts, when.place)
                    elif hosts in leading:
                        yield from self._if_it_applies(
                            "leader", when.place, hosts, str(leading[hosts])
                        )

    def _of_mentions(self) -> Iterator[Difference]:
        outline = self._outline
        known = {*rules.FILE_LOOKUPS, *rules.PURE_LOOKUPS, *outline.own_lookups}
        mentions = {
            "lookup": [m for m in outline.lookups if m.name.rpartition(".")[2] not in known],
            "file_test": outline.file_tests,
            "outside_file": outline.outside_files,
            "own_write": outline.own_writes,
            "preserve": outline.lost_modes,
            "play_hosts": outline.play_hosts,
            "connection": [m for m in outline.connections if m.name.rpartition(".")[2] == "local"],
            "connection_test": outline.connection_tests,
            "hostvars": [m for m in outline.foreign_variables if self._comes_from_the_run(m.name)],
        }
        for rule, found in mentions.items():
            for each in found:
                word = each.name.replace(ANY, "*")
                yield from self._if_it_applies(rule, each.place, self._hosts(each.scope), word)

    def _comes_from_the_run(self, name: str) -> bool:
        """Return whether a host's variable is a fact, or one that a task gives it."""
        if name in self._outline.result_names or name in self._outline.fact_names:
            return True
        is_fact = name.startswith(("ansible_", "facter_", "ohai_")) and not _SETTINGS.fullmatch(
            name
        )
        return is_fact and name not in self._outline.defined_names


def _acts(step: Step) -> bool:
    module = step.task.module
    return step.is_opaque or not (_INERT.fullmatch(module) or module in _GATES)


def _text(given: Tree | None) -> str:
    """Return a single value's text, or "" if there is none or only a run can tell it."""
    is_known = isinstance(given, Scalar) and given.value is not None
    return (
        given.text
        if isinstance(given, Scalar) and is_known and not is_templated(given.text)
        else ""
    )


def _is_below(limit: Tree | None, count: int) -> bool:
    """Return whether a number or a percentage of hosts is less than all of them."""
    if not (match := re.fullmatch(r"(\d+)(%?)", _text(limit))):
        return False
    return int(match[1]) < 100 if match[2] else 0 < int(match[1]) < count


def most_telling(differences: Iterable[Difference], limit: int) -> list[Difference]:
    """Return a few differences: the first of each rule, then the second of each, and so on."""
    counts: dict[str, int] = {}
    ranked = []
    for position, each in enumerate(differences):
        counts[each.rule] = counts.get(each.rule, 0) + 1
        ranked.append((counts[each.rule], position, each))
    return [each for *_, each in sorted(ranked)[:limit]]

"""Refuses what would differ on a task's nodes, and tells the guard there what to look out for."""

from typing import Any

from formup._actions.ansible.differences import Comparison, Run, most_telling
from formup._actions.ansible.files import PlaybookFiles
from formup._actions.ansible.syntax import is_templated
from formup._actions.base import ActionContext, WorkBuilder
from formup._model.diagnostics import Diagnostic
from formup._runner.hooks.ansible_rules import explained
from formup._source.shapes import Fields

_MOST_REPORTED = 10


class Refusals:
    """Judges one task's playbook, once it is known which nodes the task has."""

    def __init__(self, files: PlaybookFiles, fields: Fields, context: ActionContext) -> None:
        self._files, self._fields, self._context = files, fields, context
        # A stored definition cannot be edited, so it keeps the meaning that it had.
        self._is_strict = not ("together" in fields or context.expressions.folder.is_mirrored)
        self._nodes: tuple[str, ...] | None = None
        self._mistakes: list[Diagnostic] = []
        self._terms: dict[str, Any] = {}

    def for_unit(self, builder: WorkBuilder) -> dict[str, Any]:
        """Report the differences that can be seen, and return the terms for the guard."""
        if self._nodes is not builder.task_nodes:
            self._nodes = builder.task_nodes
            self._judge(builder)
        builder.refuse(*self._mistakes)
        node = builder.member.node
        is_controller = node.transport == "local"
        return self._terms | {
            "is_controller": is_controller,
            "login": node.ssh.user,
            "is_like_login": not (is_controller or "together" in self._fields),
        }

    def _judge(self, builder: WorkBuilder) -> None:
        outline = self._files.outline
        run = Run(
            nodes={name: builder.members[name] for name in builder.task_nodes},
            layout=self._context.inventory.layout,
            config=self._files.settings,
            inputs=self._context.inputs,
            tags=self._tags("tags", self._files.settings.tags),
            skip_tags=self._tags("skip_tags", self._files.settings.skip_tags),
        )
        comparison = Comparison(outline, run)
        self._mistakes = self._reported(comparison) if self._is_strict else []
        plays = {play: hosts for play, hosts in comparison.hosts.items() if play.terms is not None}
        self._terms = {
            "is_strict": self._is_strict,
            "nodes": len(run.nodes),
            "plays": {
                ",".join(part.strip() for part in play.hosts.text.split(",")): len(hosts)
                for play, hosts in plays.items()
                if not is_templated(play.hosts.text)
            },
            "has_play": any(plays.values()),
            "implicit_hosts": comparison.implicit_hosts,
            "own_lookups": sorted(outline.own_lookups),
            "set_names": sorted(outline.fact_names | outline.result_names),
            "left_out": self._files.left_out,
        }

    def _tags(self, key: str, configured: str) -> frozenset[str]:
        given = (configured, *(each.text for each in self._fields.get(key, ())))
        return frozenset(tag.strip() for each in given for tag in each.split(",")) - {""}

    def _reported(self, comparison: Comparison) -> list[Diagnostic]:
        """Return the differences as mistakes. Of a great many, a few stand for the rest."""
        differences, place = comparison.differences(), self._context.place
        note = f"each node runs this for itself, for the task at {place}"
        mistakes = []
        for each in most_telling(differences, _MOST_REPORTED):
            message, remedy = explained(each.rule, each.word)
            mistakes.append(Diagnostic(message, each.place, remedy, notes=(note,)))
        if more := len(differences) - len(mistakes):
            message = f"this playbook has {more} more such places, so it is made for many hosts"
            mistakes.append(Diagnostic(message, place, "write 'together: true' under 'ansible'"))
        return mistakes

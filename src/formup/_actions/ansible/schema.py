"""The keys of the `ansible` action."""

from formup._actions.tool import DRIFT, TAG_LIST
from formup._source.common_shapes import EXPRESSION, PATH
from formup._source.shapes import FLAG, Either, Key, List, ListOf, Record, Text

ANSIBLE = Record(
    {
        "tasks": Key(Either(PATH, List()), "A task list, inline or in a file"),
        "playbook": Key(PATH, "A playbook, in place of `tasks`"),
        "role": Key(
            Text("a role's name or path"),
            "A role's name or path, in place of `tasks` or `playbook`",
        ),
        "together": Key(
            FLAG,
            "`true` makes one run of Ansible for all of the task's nodes, and `false` one on each"
            " node. Left out, it is as `false`, but what would then mean something else is"
            " refused.",
        ),
        **dict.fromkeys(("tags", "skip_tags"), Key(TAG_LIST, "As in Ansible")),
        "gather_facts": Key(
            FLAG, "For `tasks` and `role`. True by default; false saves a second or two."
        ),
        "vault_password": Key(
            EXPRESSION, "For encrypted files and values. Give it from a secret parameter."
        ),
        "ship": Key(ListOf(PATH), "More files and directories, for what formup's search misses"),
        "drift": DRIFT,
    },
    dict.fromkeys(("vars", "extra_vars"), "write 'inputs', beside 'ansible'"),
)

"""Write the docs' tables of keys, from the meanings in `formup._clusterfile.schema`.

    python -m rig.reference

A table stands between `<!-- keys: NAME -->` and `<!-- end -->`, and NAME is one of TABLES.
"""

import itertools
import re
from pathlib import Path
from typing import NamedTuple

from formup._actions import hiera, puppet, salt
from formup._actions.ansible.action import ANSIBLE
from formup._actions.containers.action import CONTAINER
from formup._actions.registry import BUILT_IN
from formup._clusterfile import schema
from formup._clusterfile.schema import TASK, tasks
from formup._inventory import schema as inventory
from formup._providers.aws import schema as aws
from formup._source.shapes import Either, Key, ListOf, MapOf, Record, Shape, Templated

DOCS = Path(__file__).parents[1] / "docs"
MARKED = re.compile(r"(<!-- keys: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)


class Row(NamedTuple):
    name: str
    key: Key
    under: str  # what the name is shown behind


class Table(NamedTuple):
    rows: list[Row]  # neighbours that have one meaning share a line
    heading: str = "Key"
    on: tuple[tuple[str, Record], ...] = ()  # for a column that tells which of these take the key


def rows(record: Record, names: str = "", *, but: str = "", under: str = "") -> list[Row]:
    """The keys that are named, or else all."""
    chosen = names.split() or [name for name in record.keys if name not in but.split()]
    return [Row(name, record.keys[name], under) for name in chosen]


def records(shape: Shape, seen: list[Record]) -> list[Record]:
    """Add the records in a shape to `seen`, at any depth, and return that."""
    if isinstance(shape, Record) and shape not in seen:
        seen.append(shape)
        for key in shape.keys.values():
            records(key.shape, seen)
    elif isinstance(shape, Either):
        for each in shape.shapes:
            records(each, seen)
    elif isinstance(shape, Templated):
        records(shape.shape, seen)
    elif isinstance(shape, ListOf | MapOf):
        records(shape.item if isinstance(shape, ListOf) else shape.value, seen)
    return seen


TABLES = {
    # An action that has keys of its own gets a table under its name. Those below replace some.
    **{
        name: Table([row for record in found for row in rows(record)])
        for name in BUILT_IN
        if (found := records(TASK.keys[name].shape, []))
    },
    "cluster": Table(
        rows(schema.CLUSTER, "name description stacks params aws")
        + rows(schema.CLUSTER, "roles nodes groups ssh secret_data tasks outputs")
    ),
    "stacks": Table(rows(schema.STACK), "Key of an entry"),
    "params": Table(rows(schema.PARAM, but="description")),
    "nodes": Table(
        rows(schema.ROLE, "nodes")
        + rows(schema.MADE, under="nodes.")
        + rows(schema.ROLE, "services")
        + rows(inventory.USE, under="services[].")
        + rows(schema.ROLE, "primary data")
        + rows(inventory.NODE, "address facts")
        + rows(schema.ROLE, "ssh sudo transport site bootstrap was"),
        on=(
            ("top", schema.CLUSTER),
            ("role", schema.ROLE),
            ("role", schema.MADE),
            ("role", inventory.USE),
            ("node", inventory.NODE),
        ),
    ),
    "where": Table(rows(TASK, "role target on_empty primary when")),
    "actions": Table(rows(TASK, " ".join([*BUILT_IN, "tasks"])), "Action"),
    "work": Table(
        rows(TASK, "inputs env outputs")
        + rows(tasks.OUTPUT, under="outputs.NAME.")
        + rows(TASK, "check")
        + rows(tasks.CHECK, under="check.")
        + rows(TASK, "teardown timeout retries delay sudo idempotent protect was")
    ),
    "when": Table(rows(TASK, "needs step rollout watch always around")),
    "teardown": Table(rows(tasks.TEARDOWN)),
    "service": Table(rows(schema.SERVICE, but="description")),
    "primaries": Table(rows(TASK, "only once"), "Key on a task"),
    "probe": Table(rows(inventory.PROBE)),
    "rollout": Table(rows(tasks.ROLLOUT)),
    "tools": Table(rows(ANSIBLE, "drift"), "Key under `ansible`, `puppet` or `salt`"),
    "ansible": Table(rows(ANSIBLE, but="drift")),
    "puppet": Table(rows(puppet.PUPPET, but="drift")),
    "hiera": Table(rows(hiera.HIERA, "data source hierarchy config secret")),
    "salt": Table(
        rows(salt.SALT, "states tree exclude")
        + rows(salt.EXCLUDED, under="exclude[].")
        + rows(salt.SALT, "pillar config")
    ),
    "containers": Table(
        rows(CONTAINER, "image command entrypoint environment")
        + rows(CONTAINER, but="image command entrypoint environment exec exit_codes")
        + rows(CONTAINER, "exec exit_codes")
    ),
    "aws": Table(rows(aws.AWS), "Key under `aws`"),
    "aws-network": Table(
        rows(aws.VPC, under="vpc.")
        + rows(aws.SECURITY_GROUP, under="security_groups.KEY.")
        + rows(aws.RULE, under="ingress[].")
    ),
    "aws-things": Table(
        rows(aws.KEY_PAIR, under="key_pairs.KEY.")
        + rows(aws.IAM_ROLE, under="iam_roles.KEY.")
        + rows(aws.BUCKET, under="buckets.KEY.")
        + rows(aws.CERTIFICATE, under="certificates.KEY.")
    ),
    "aws-balancer": Table(
        rows(aws.BALANCER, but="health_check")
        + rows(aws.LISTENER, under="listeners[].")
        + rows(aws.BALANCER, "health_check")
        + rows(aws.HEALTH_CHECK, under="health_check.")
    ),
    "aws-group": Table(rows(aws.GROUP, but=" ".join(aws.MACHINE)), "Key under `nodes.aws`"),
    "aws-machine": Table(
        rows(aws.GROUP, " ".join(aws.MACHINE)) + rows(aws.VOLUME, under="VOLUME."),
        "Key of a group or a builder",
    ),
    "aws-image": Table(rows(aws.IMAGE, but=" ".join(aws.MACHINE)), "Key under `images.KEY`"),
    "ssh": Table(rows(inventory.SSH), "Key under `ssh`"),
}


def markdown(table: Table, page: str) -> str:
    lines = [[table.heading, *["On"] * bool(table.on), "Meaning"]]
    for meaning, alike in itertools.groupby(table.rows, lambda row: row.key.meaning):
        group = list(alike)
        names = ", ".join(f"`{row.under}{row.name}`" for row in group)
        on = ", ".join(word for word, record in table.on if group[0].key in record.keys.values())
        text = meaning.replace(f"]({page}#", "](#").replace("|", r"\|")
        lines.append([names, *[on] * bool(table.on), text])
    head, *body = (f"| {' | '.join(cells)} |\n" for cells in lines)
    return head + "|---" * len(lines[0]) + "|\n" + "".join(body)


def renewed(page: Path) -> str:
    return MARKED.sub(
        lambda match: match[1] + markdown(TABLES[match[2]], page.name) + match[3],
        page.read_text(encoding="utf-8"),
    )


def main() -> None:
    for page in sorted(DOCS.glob("*.md")):
        if (text := renewed(page)) != page.read_text(encoding="utf-8"):
            page.write_text(text, encoding="utf-8")
            print(f"Wrote docs/{page.name}")


if __name__ == "__main__":
    main()

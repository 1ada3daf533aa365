"""Makes a task's containers what they should be, and touches no others.

A container's labels say whose it is and what it was made from. One-shots and execs leave no
container, so their fingerprints and outputs are kept in a file.
"""

import hashlib
import json
import os
import re
import stat
import time

from formup._runner import disk
from formup._runner.context import Context, Failure
from formup._runner.hooks import container_boot, container_health, tool
from formup._runner.hooks.container_engine import ContainerEngine, health_of, label_of
from formup._runner.hooks.container_images import find_images
from formup._runner.hooks.container_networks import Networks
from formup._runner.hooks.container_volumes import SERVICE, AnonymousVolumes, anonymous

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Dict, List, Tuple

    Map = Dict[str, Any]

_KEPT_OUTPUT = (1 << 20) + 2
# Long enough for a container with a wrong command or setting to end.
_SETTLE = 0.5
_DRAFT = "-formup-new"  # ends the name of a container that has yet to take another's place
_CHECK = "formup.check"  # a label: whether the health check is a script or a list of words
# These keys of a spec are no part of its fingerprint, which containers have as a label.
_UNCOUNTED = (
    *("await_health", "blanks", "health_words", "pull_after", "required", "restart_with"),
    "service",
)
_NO_PATH = (
    "container '%s' mounts %s with 'create_host_path: false', and the node lacks it; make it in an"
    " earlier task"
)
_NO_VOLUME = (
    "container '%s' mounts the external volume '%s', which the node lacks; correct its name, or run"
    " '%s volume create %s' in an earlier task"
)


def run(context: Context, args: "Map") -> None:
    """Make the task's containers as `args` describes them. An empty list removes them all."""
    if args.get("script"):
        context.script(args["script"])
    path = context.spool.kept_file("containers " + args["owner"])
    memory = json.loads(disk.read(path) or "{}")
    if args["containers"] or memory:
        _Converger(context, args, path, memory).converge()
    if not args["containers"] and memory and not context.dry:
        os.unlink(path)


class _Converger:
    """Converges one task's containers. A spec's kind names its method: service, once or exec."""

    def __init__(self, context: Context, args: "Map", path: bytes, memory: "Map") -> None:
        self._context = context
        self._args = args
        # Under Heat, one-shots run every time, and a container may end or be a source of volumes.
        self._as_heat = args.get("as_heat", False)
        self._path = path
        self._memory = memory
        self._engine = ContainerEngine(context, memory.get("engine"))
        self._here = {"formup.stack": context.spool.stack, "formup.node": context.spool.folder}
        self._labels = dict(self._here, **{"formup.task": args["owner"]})
        self._volumes = AnonymousVolumes(context, self._engine)
        self._networks = Networks(self._engine, args.get("networks", {}), self._labels)
        self._files = path + b".files"  # a folder, for the files whose text is in the specs
        self._changes: "List[str]" = []
        self._started: "List[str]" = []
        self._found: "Map" = {}
        self._fingerprints: "Dict[str, str]" = {}

    def converge(self) -> None:
        """Remove the containers that are no longer wanted, then make the others in order."""
        specs, engine = self._args["containers"], self._engine
        names = [spec["name"] for spec in specs if spec["kind"] != "exec"]
        found = engine.containers(self._labels, names)
        for name in names:
            if name in found and not _has(found[name], self._here):
                message = "a container named '%s' exists, and is not this stack's; rename one"
                raise Failure(message % name)
        # Nothing is taken down for a volume, a network or an image that cannot be had.
        created = [spec for spec in specs if spec["kind"] != "exec"]
        for spec in created:
            self._find_required(spec)
        outdated = self._networks.outdated(found)
        images = find_images(self._context, engine, created, self._memory)
        if not self._context.dry:
            self._secure_volumes(found, images)
        if created and engine.is_podman:
            container_boot.prepare(self._context, created, self._announce)
        done = self._memory.get("done", {})
        self._memory.update(
            engine=engine.name,
            done={spec["name"]: done[spec["name"]] for spec in specs if spec["name"] in done},
        )
        self._save_memory()
        self._found = found
        self._remove_all_but(names)
        self._add_networks(outdated)
        for spec in specs:
            getattr(self, "_" + spec["kind"])(spec, found.get(spec["name"]), images)
        self._drop_networks()
        self._drop_files()
        tool.report(self._context, self._changes)
        if not self._as_heat:
            self._verify()

    def _find_required(self, spec: "Map") -> None:
        """Raise Failure if a volume is missing, of which the engine would make an empty one."""
        required = set(spec.get("required", ())) - set(spec.get("blanks", ()))
        for volume, (source, _) in zip(spec["volumes"], self._mounts(spec) if required else ()):
            if volume["source"] not in required or "parcel" in volume:
                continue
            if source.startswith("/") and not os.path.exists(source.encode()):
                raise Failure(_NO_PATH % (spec["name"], volume["source"]))
            if not (source.startswith("/") or source in self._engine.volumes()):
                raise Failure(_NO_VOLUME % (spec["name"], source, self._engine.name, source))

    def _secure_volumes(self, found: "Map", images: "Map") -> None:
        """Note whose each anonymous volume is, before any container is removed."""
        lasting = {name: each for name, each in found.items() if not name.endswith(_DRAFT)}
        for name, container in lasting.items():
            self._volumes.note(name, container)
        if not self._as_heat:
            self._volumes.follow_renames(lasting, self._args["containers"], images)

    def _remove_all_but(self, names: "List[str]") -> None:
        unwanted = [pair for pair in self._found.items() if pair[0] not in names]
        for name, container in sorted(unwanted, key=lambda pair: pair[1]["Created"], reverse=True):
            if self._announce("remove", name):
                if name in self._found:
                    self._take_down(name)
                for pair in () if name.endswith(_DRAFT) else sorted(anonymous(container).items()):
                    self._context.log(("its %s stays in the volume %s\n" % pair).encode())

    def _announce(self, verb: str, name: str) -> bool:
        """Note a change, and return whether to make it, which a dry run does not."""
        self._changes.append("%s (%s)" % (name, verb))
        if not self._context.dry:
            self._context.changed = True
            self._context.log(("%s %s\n" % (verb, name)).encode())
        return not self._context.dry

    def _save_memory(self) -> None:
        if not self._context.dry:
            disk.replace(self._path, json.dumps(self._memory).encode())

    def _service(self, spec: "Map", old: "Any", images: "Map") -> None:
        name, fingerprint = spec["name"], self._fingerprint(spec, images[spec["name"]])
        same = old and _has(old, dict(self._labels, **{"formup.spec": fingerprint}))
        status = old["State"]["Status"] if same and _has_form_of_check(old, spec) else None
        owed = self._memory.get("restarts", [])
        if status != "running" or name in owed:
            verbs = {"running": "restart", "exited": "start", "stopped": "start"}
            verb = verbs.get(status or "", "replace" if old else "create")
            if not self._announce(verb, name):
                return
            if verb in ("replace", "create"):
                self._create(spec, old, fingerprint, images[name])
            self._engine.command("start " + name, "restart" if verb == "restart" else "start", name)
            self._started.append(name)
            if name in owed:
                self._memory["restarts"].remove(name)
                self._save_memory()
        if spec.get("await_health") and not self._context.dry:
            self._engine.await_health(name)
        if name in self._context.wanted:
            self._context.output(name, self._engine.inspect(name)[0]["Id"])

    def _once(self, spec: "Map", old: "Any", images: "Map") -> None:
        name, fingerprint = spec["name"], self._fingerprint(spec, images[spec["name"]])
        if self._is_due(name, fingerprint) and self._announce("run", name):
            self._create(spec, old, fingerprint, images[name])
            try:
                self._run_to_end(spec, fingerprint, ["start", "--attach", name], {})
            finally:
                self._context.set_timeout(max(self._context.time_left, 30))
                if not self._as_heat:
                    self._engine.try_command("rm", "--force", name)
        elif old and self._announce("remove", name):
            self._engine.remove(old)

    def _exec(self, spec: "Map", old: "Any", images: "Map") -> None:
        words = ("container", "inspect", "--format", "{{.Id}}", spec["target"])
        fingerprint = self._fingerprint(spec, self._engine.try_command(*words)[1])
        if self._is_due(spec["name"], fingerprint) and self._announce("run", spec["name"]):
            options, env = self._options(spec)
            self._run_to_end(
                spec, fingerprint, ["exec", *options, spec["target"], *spec["command"]], env
            )

    def _is_due(self, name: str, fingerprint: str) -> bool:
        """Return whether a one-shot or an exec has to run. If not, report its last output again."""
        before, output = self._memory["done"].get(name, (None, ""))
        if before != fingerprint or self._as_heat:
            return True
        self._context.output(name, output)
        return False

    def _run_to_end(self, spec: "Map", fingerprint: str, words: "List[str]", env: "Map") -> None:
        name, output = spec["name"], bytearray()

        def sink(data: bytes, is_error: bool) -> None:
            self._context.show(data, is_error)
            output.extend(b"" if is_error else data[: _KEPT_OUTPUT - len(output)])

        self._memory["done"].pop(name, None)
        self._save_memory()
        code = self._engine.run(words, env, sink)
        if code not in spec["exit_codes"]:
            raise Failure("container '%s' ended with exit code %d" % (name, code), code or None)
        text = output.decode("utf-8", "replace")
        text = text[:-1] if text.endswith("\n") else text
        self._context.output(name, text)
        self._memory["done"][name] = [fingerprint, text]
        self._save_memory()

    def _keeps_volumes(self, spec: "Map") -> bool:
        """Return whether a container gets its forerunner's anonymous volumes.

        All of Compose's do. Of the others, a one-shot and those of Heat's `docker-cmd` start anew.
        """
        return "service" in spec or (spec["kind"] == "service" and not self._as_heat)

    def _create(self, spec: "Map", old: "Any", fingerprint: str, image_id: str) -> None:
        name, image, engine = spec["name"], spec["image"], self._engine
        options, env = self._options(spec)
        labels = {
            "formup.spec": fingerprint,
            "formup.image": image_id,
            _CHECK: _form_of_check(spec),
        }
        labels.update(self._labels, **{SERVICE: spec.get("service", "")})
        options += ["--label=%s=%s" % pair for pair in sorted(labels.items()) if pair[1]]
        options += self._mount_options(spec, fingerprint)
        if self._keeps_volumes(spec):
            options = self._volumes.attach(name, image, options)
        options += spec.get("engine_options", {}).get(
            "podman" if engine.is_podman else "docker", []
        )
        if engine.is_podman:
            options = container_boot.with_policy_for_boot(options)
        if spec.get("health_words"):
            image, options = container_health.without_shell(engine, spec, image_id, options)
        # The old one serves on until the engine has accepted the new.
        draft = name + _DRAFT if old else name
        words = ["create", "--name=" + draft, *options, image, *spec["command"]]
        engine.command("create " + name, *words, env=env)
        if old:
            self._owe_restarts(name)
            self._take_down(name)
            engine.command("name " + name, "rename", draft, name)
        if self._keeps_volumes(spec):
            self._volumes.note(name, engine.inspect(name)[0])
        for more in spec.get("networks", ()):
            engine.command("connect " + name, "network", "connect", *more, name)

    def _owe_restarts(self, name: str) -> None:
        """Note which containers have to restart with this one, in case the run ends before."""
        specs = self._args["containers"]
        due = {
            s["name"] for s in specs if name in s.get("restart_with", ()) and s["kind"] == "service"
        }
        if due:
            self._memory["restarts"] = sorted(due.union(self._memory.get("restarts", ())))
            self._save_memory()

    def _mount_options(self, spec: "Map", fingerprint: str) -> "List[str]":
        """Return the options for a container's volumes and files, and make what those mount."""
        options = []
        for volume, (source, rest) in zip(spec["volumes"], self._mounts(spec)):
            self._prepare(spec, volume, source)
            options.append("--volume=" + ":".join(filter(None, [source, rest])))
        for number, (target, text) in enumerate(sorted(spec.get("files", {}).items())):
            # Any user of the container can read the file, and no other of the node can reach it.
            os.makedirs(self._files, 0o700, exist_ok=True)
            path = self._files + ("/%s.%d" % (fingerprint, number)).encode()
            disk.replace(path, text.encode())
            os.chmod(path, 0o444)
            options.append("--volume=%s:%s:ro,z" % (path.decode(), target))
        return options

    def _drop_files(self) -> None:
        if os.path.isdir(self._files) and not self._context.dry:
            for name in os.listdir(self._files):
                if name.decode().partition(".")[0] not in self._fingerprints.values():
                    os.unlink(self._files + b"/" + name)

    def _prepare(self, spec: "Map", volume: "Map", source: str) -> None:
        """Make the path that a volume mounts, if it is missing. Docker would, and Podman would not.

        `blanks` has the mode of each empty file or directory that the project has at such a path.
        """
        name, hidden = spec["name"], volume.get("instead_of", "").encode()
        if os.path.isdir(hidden) and os.listdir(hidden):
            message = "container '%s' has data in %s on the node, which the project's would hide"
            raise Failure(message % (name, volume["instead_of"]))
        path, mode = source.encode(), spec.get("blanks", {}).get(volume["source"], 0)
        if not (volume["rest"] and source.startswith("/")) or os.path.exists(path):
            return
        if _is_read_only(volume["rest"]) and not (mode or self._as_heat):
            message = "container '%s' reads %s, which is neither in the project nor on the node"
            raise Failure(message % (name, volume["source"]))
        if stat.S_ISREG(mode):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            os.close(disk.create(path))
            os.chmod(path, stat.S_IMODE(mode))
        else:
            os.makedirs(path)

    def _take_down(self, name: str) -> None:
        """Remove a container, after those that share with it or are to."""
        container = self._found.pop(name)
        guests = [s["name"] for s in self._args["containers"] if name in _hosts_of(s)]
        guests += [other for other, each in self._found.items() if _joins(each, container)]
        for guest in guests:
            if guest in self._found:
                self._take_down(guest)
        self._engine.remove(container)

    def _options(self, spec: "Map") -> "Tuple[List[str], Map]":
        """Return a container's options, and the variables to add to the client's environment.

        Values go by a file, to stay off the command line. One with several lines cannot, and goes
        by the client's own environment.
        """
        env = {k: v for k, v in spec["environment"].items() if "\n" in v or "\r" in v}
        options = spec["options"] + ["--env=" + name for name in sorted(env)]
        lines = ["%s=%s\n" % pair for pair in spec["environment"].items() if pair[0] not in env]
        if lines:
            path = self._context.file("environment")
            with os.fdopen(disk.create(path), "wb") as file:
                file.write("".join(lines).encode())
            options.append("--env-file=" + path.decode())
        return options, env

    def _mounts(self, spec: "Map") -> "List[Tuple[str, str]]":
        mounts = []
        for volume in spec.get("volumes", ()):
            source = volume["source"]
            if "parcel" in volume:
                source = tool.bundled_path(self._context, volume["parcel"], source)
            elif source.startswith((".", "~")):
                source = os.path.abspath(os.path.expanduser(source.encode())).decode()
            mounts.append((source, volume["rest"]))
        return mounts

    def _fingerprint(self, spec: "Map", basis: str) -> str:
        """Return a digest of all that a container is made from.

        A file that is mounted alone counts too: once it is replaced, the container still has the
        old one.
        """
        material = {key: value for key, value in spec.items() if key not in _UNCOUNTED}
        hosts = [self._fingerprints.get(name) for name in _hosts_of(spec)]
        digest = hashlib.sha256(json.dumps([material, basis, hosts], sort_keys=True).encode())
        for source, rest in self._mounts(spec):
            if _is_read_only(rest) and os.path.isfile(source.encode()):
                digest.update(disk.read(source.encode()).encode())
        return self._fingerprints.setdefault(spec["name"], digest.hexdigest()[:32])

    def _add_networks(self, outdated: "Dict[str, List[str]]") -> None:
        """Make the missing networks, and the `outdated` ones anew, with the containers on them."""
        for name, members in sorted(outdated.items()):
            if self._announce("remove outdated network", name):
                for member in filter(self._found.__contains__, members):
                    self._owe_restarts(member)
                    self._take_down(member)
                self._engine.command("remove the network " + name, "network", "rm", name)
        for name in self._networks.missing():
            if self._announce("create network", name):
                self._memory["networks"] = True
                self._save_memory()
                self._networks.create(name)

    def _drop_networks(self) -> None:
        for name in self._networks.unwanted() if self._memory.get("networks") else ():
            # It stays for as long as somebody else's container uses it.
            if not self._context.dry and not self._engine.try_command("network", "rm", name)[0]:
                self._announce("remove network", name)

    def _verify(self) -> None:
        """Raise Failure if a container has just ended. As in Compose, a service may end well."""
        time.sleep(_SETTLE if self._started else 0)
        services = {spec["name"] for spec in self._args["containers"] if "service" in spec}
        for name, found in zip(self._started, self._engine.inspect(*self._started)):
            state = found["State"]
            is_well = state["Status"] == "running" or (name in services and not state["ExitCode"])
            if not is_well or found.get("RestartCount"):
                self._engine.run(["logs", "--tail=20", name], None, None)
                message = "container '%s' did not stay up (exit code %s)"
                message += "" if name in services else "; is it a one-shot?"
                raise Failure(message % (name, state["ExitCode"]), state["ExitCode"] or None)


def _hosts_of(spec: "Map") -> "List[str]":
    """Return the containers whose network, processes or volumes this one shares, and falls with."""
    matches = (re.match(r"--(?:\w+=container:|volumes-from=)([^:]+)", w) for w in spec["options"])
    return [match.group(1) for match in matches if match]


def _joins(guest: "Map", host: "Map") -> bool:
    """Return whether one container is in a namespace of another, which Podman then won't remove."""
    modes = {
        (guest.get("HostConfig") or {}).get(key) for key in ("NetworkMode", "PidMode", "IpcMode")
    }
    return "container:" + host["Id"] in modes


def _form_of_check(spec: "Map") -> str:
    return "words" if spec.get("health_words") else "script"


def _has_form_of_check(container: "Map", spec: "Map") -> bool:
    """Return whether a container's health check has the wanted form.

    The first release made a script of each, and set no label. That will do as long as it passes.
    """
    form = label_of(container, _CHECK) or ("script" if health_of(container) == "unhealthy" else "")
    return form in ("", _form_of_check(spec))


def _is_read_only(rest: str) -> bool:
    return "ro" in rest.rpartition(":")[2].split(",")


def _has(container: "Map", labels: "Map") -> bool:
    return all(label_of(container, name) == value for name, value in labels.items())

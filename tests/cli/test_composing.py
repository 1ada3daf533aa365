"""Clusters from parts: services that are used twice, included files, and `vars`."""

import shutil

TLS = """
    params:
      owner: {type: string}
      port: {default: 1, type: integer}
      login: none
      database: ""
      key: {generate: 12}
    vars:
      file: "{{ service.name }}-{{ params.owner }}.pem"
    tasks:
      make:
        needs: "{{ params.database and params.database ~ '.ready' }}"
        inputs:
          line: "{{ vars.file }} {{ params.port + 1 }} {{ service.primary }} {{ vars.site }}"
          key: "{{ params.key }}"
          login: "{{ params.login }}"
        script: make.sh
        outputs: [serial]
      use:
        inputs:
          serial: "{{ tasks.make.primary.serial }}"
          url: "{{ services[params.database].vars.url if params.database else 'none' }}"
        at: {primary: "{{ params.database or service.name }}"}
        run: echo "use $serial $url" >> RECORD; touch "used-$serial"
"""


def test_a_shared_service_is_used_twice_and_rolled_back(project):
    project.write(TLS, "../shared/tls.yaml")
    project.write(
        'echo "$line" >> RECORD; echo "$key" >> keys; echo "$login"\n'
        'echo "of-$FORMUP_NODE" > "$FORMUP_OUTPUTS/serial"',
        "../shared/make.sh",
    )
    project.write(
        """
        vars: {url: "db://{{ service.primary }}/{{ tasks.ready.primary.id }}"}
        tasks:
          ready: {run: 'echo ready >> RECORD; echo 7 > "$FORMUP_OUTPUTS/id"', outputs: [id]}
        """,
        "services/pg.yaml",
    )
    project.write(
        """
        name: test
        params: {password: {generate: 20}, base: 80}
        vars: {site: north, login: "me:{{ params.password }}"}
        roles:
          web:
            nodes: {local: 1}
            services:
              - use: ../shared/tls.yaml
                as: a
                params: {owner: www, port: "{{ params.base }}", database: main}
              - {use: ../shared/tls.yaml, as: b, params: {owner: x, login: "{{ vars.login }}"}}
          db: {nodes: {local: 1}, services: [{use: pg, as: main}]}
        outputs: {login: "{{ services.b.params.login }}"}
        """
    )
    shown = project.apply("-P", "b.owner=root").stdout
    first = ["ready", "a-www.pem 81 web1 north", "use of-web1 db://db1/7"]
    assert project.take_record() == [*first, "b-root.pem 2 web1 north", "use of-web1 none"]
    assert (project.work("db1") / "used-of-web1").exists()
    assert len(set((project.work("web1") / "keys").read_text().split())) == 2
    shown += project.run("logs", "b.make").stdout + project.run("show", "b.make", "web1").stdout
    password = project.run("outputs", "login", "--show-secrets").stdout.strip().removeprefix("me:")
    assert len(password) == 20
    assert password not in shown
    assert password.encode() not in project.stored()

    refused = project.run("plan", "-P", "base=many", status=2)
    assert "formup.yaml:10: error: parameter 'a.port' cannot be 'many'" in refused.stderr
    assert "an input" in project.run("plan", "--out", "../shared/tls.yaml", status=2).stderr
    project.edit("north", "south")
    project.apply()
    project.take_record()
    shutil.rmtree(project.path.parent / "shared")
    project.run("rollback", "--yes", "--to", "1")
    assert project.take_record() == ["a-www.pem 81 web1 north", "b-root.pem 2 web1 north"]


def test_the_mistakes_of_a_use_are_all_reported(project):
    project.write("params: {port: {type: integer}}\ntasks: {t: {run: x}}", "services/tls.yaml")
    project.write("tasks: {}", "other/a.yaml")
    project.write(
        """
        roles:
          one:
            nodes: {local: 1}
            services: [{use: tls, as: a, params: {port: 1, prot: 2}}, tls.yaml]
          two:
            nodes: {local: 1}
            services: [{use: tls, as: a, params: {port: 2}}, other/a.yaml, ./gone.yaml]
        tasks:
          last: {needs: tls, run: x}
        """
    )
    errors = project.run("check", status=2).stderr
    assert "service 'a' has no parameter 'prot'" in errors
    assert "service 'a' has another 'port' at formup.yaml:4" in errors
    assert "another file is the service 'a' already, at formup.yaml:4" in errors
    assert "./tls.yaml" in errors
    assert "gone.yaml" in errors
    assert "there is no task 'tls'" in errors


def test_services_include_what_they_share(project):
    project.write("{name: test, roles: {app: {nodes: {local: 1}, services: [a, b]}}}")
    shared = """
        params: {key: {generate: 12, secret: false}}
        tasks:
          config: {files: {"{{ service.name }}.conf": {content: "{{ params.key }}"}}}
          serve: {needs: schema, inputs: {port: "{{ vars.port }}"}, script: serve.sh}
    """
    project.write(shared, "services/common/api.yaml")
    project.write('echo "serve $port" >> RECORD', "services/common/serve.sh")
    for name, port in (("a", 1), ("b", 2)):
        own = f"vars: {{port: {port}}}\ntasks: {{schema: {{run: echo schema {name} >> RECORD}}}}"
        project.write(f"include: common/api.yaml\n{own}", f"services/{name}.yaml")
    assert "warning" not in project.apply().stderr
    assert project.take_record() == ["schema a", "serve 1", "schema b", "serve 2"]
    assert len({path.read_text() for path in project.work("app1").glob("*.conf")}) == 2

    project.edit("vars.port", "vars.port + 10", "services/common/api.yaml")
    project.apply()
    project.run("rollback", "--yes", "--to", "1")
    assert project.take_record() == ["serve 11", "serve 12", "serve 1", "serve 2"]

    project.edit("schema:", "config:", "services/b.yaml")
    assert "'config' is defined twice under 'tasks'" in project.run("check", status=2).stderr


def test_included_files_are_more_of_the_same_file(project):
    project.write(
        """
        name: test
        include: [parts/*.yaml]
        roles: {app: {nodes: {local: 1}}}
        tasks:
          own: {run: echo own >> RECORD}
        """
    )
    project.write(
        """
        include: ../../common.yaml
        params: {word: {file: word.txt}}
        tasks:
          late: {step: 5, script: late.sh, inputs: {word: "{{ vars.loud }}"}}
        """,
        "parts/2.yaml",
    )
    project.write('vars: {loud: "{{ params.word | upper }}"}', "../common.yaml")
    project.write("hello", "parts/word.txt")
    project.write('echo "$word" >> RECORD', "parts/late.sh")
    project.write("tasks: {ten: {run: echo ten >> RECORD, teardown: 'true'}}", "parts/10.yaml")
    project.write("tasks: {three: {run: echo three >> RECORD}}", "parts/3.yaml")
    project.apply()
    assert project.take_record() == ["three", "ten", "own", "HELLO"]
    for path in ("parts/3.yaml", "parts/word.txt", "../common.yaml"):
        assert "an input" in project.run("schema", "included", "--out", path, status=2).stderr

    project.run("plan", "--out", "saved.json")
    project.write("tasks: {new: {run: 'true'}}", "parts/4.yaml")
    assert "stale" in project.apply("--plan", "saved.json", status=2).stderr
    project.edit("upper", "title", "../common.yaml")
    project.apply()
    project.run("rollback", "--yes", "--to", "1")
    assert project.take_record() == ["Hello", "HELLO"]

    (project.path / "parts").rename(project.path / "moved")
    assert "'parts/*.yaml' matches no file" in project.apply("--remove", "*", status=2).stderr


def test_cycles_and_twins_are_reported_with_both_places(project):
    project.write(
        """
        include: a.yaml
        roles: {app: {nodes: {local: 1}}}
        vars: {x: "{{ vars.y }}", unused: "{{ params.typo }}"}
        tasks:
          t: {run: x, inputs: {x: "{{ vars.x }}"}}
        """
    )
    project.write('include: b.yaml\nvars: {y: "{{ vars.x }}"}\ntasks: {t: {run: y}}', "a.yaml")
    project.write("name: other\ninclude: a.yaml", "b.yaml")
    errors = project.run("check", status=2).stderr
    for text in (
        "a.yaml:1: includes b.yaml",
        "b.yaml:2: includes a.yaml",
        "a.yaml:2: vars.y reads vars.x",
        "formup.yaml:3: vars.x reads vars.y",
        "'t' is defined twice under 'tasks', first at a.yaml:3",
        "'name' cannot stand in an included file",
        "there is no parameter 'typo'",
    ):
        assert text in errors


def test_vars_follow_the_node_and_wait_for_outputs(project):
    chain = "".join(f'  v{n}: "{{{{ vars.v{n + 1} }}}}"\n' for n in range(150))
    project.write(
        "name: test\nroles: {a: {nodes: {local: 2}}, b: {nodes: {local: 1}}}\n"
        f"vars:\n{chain}"
        '  v150: "{{ node.name }} {{ tasks.source.primary.x }}"\n'
        '  lazy: "{{ 1 / 0 }}"\n'
        "  db_password: hunter2222\n"
        "tasks:\n"
        "  reader:\n"
        "    role: a\n"
        '    inputs: {v: "{{ vars.v0 }}", p: "{{ vars.db_password }}"}\n'
        '    run: echo "$v" >> RECORD\n'
        "  source: {role: b, run: 'echo 7 > $FORMUP_OUTPUTS/x', outputs: [x]}\n"
    )
    assert "hunter2222" not in project.run("show", "reader", "a1").stdout
    project.apply()
    assert sorted(project.take_record()) == ["a1 7", "a2 7"]
    assert b"hunter2222" not in project.stored()
    assert project.plan() == {}


def test_a_parameter_picks_the_build_that_is_shipped(project):
    for build in ("1", "2"):
        project.write(f"build {build}", f"builds/{build}/app")
        project.write(f"echo {build} >> RECORD", f"builds/{build}/start.sh")
    project.write("as it is", "{{cookie}}.txt")
    project.tasks(
        """
        ship:
          files:
            app: {source: "builds/{{ params.build }}/app"}
            note: {template: "{{ vars.folder }}/app"}
            literal: {source: "{{cookie}}.txt"}
        start: {script: "{{ vars.folder }}/start.sh"}
        """,
        head="""
        name: test
        params: {build: "1"}
        vars: {folder: "builds/{{ params.build }}"}
        roles: {app: {nodes: {local: 1}}}
        """,
    )
    project.apply()
    project.apply("-P", "build=2")
    assert (project.work("app1") / "app").read_text() == "build 2"
    assert "is empty" in project.run("plan", "-P", "build=", status=2).stderr
    shutil.rmtree(project.path / "builds")
    project.run("rollback", "--yes", "--to", "1")
    assert project.take_record() == ["1", "2", "1"]
    shipped = [(project.work("app1") / name).read_text() for name in ("app", "note", "literal")]
    assert shipped == ["build 1", "build 1", "as it is"]

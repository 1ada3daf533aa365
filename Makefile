PYTHON ?= python3
BIN := .venv/bin
TOOLS := /opt/formup-ci
DEMO := -f examples/demo/formup.yaml
# Many tests wait for hosts and timeouts, so there are more workers than a small machine has cores.
MAIN_TESTS := --numprocesses 4 --dist worksteal \
	--ignore tests/tools --ignore tests/aws --ignore tests/teams --ignore tests/machines \
	--ignore tests/docs --ignore tests/kubernetes --ignore tests/openstack
HOST_TESTS := tests/ssh tests/server
STATE_TESTS := tests/cli/test_commands.py tests/cli/test_second_day.py tests/engine/test_pruning.py \
	tests/server/test_signals.py tests/server/test_submitted.py tests/ssh/test_secrets.py \
	tests/seeing/test_timeline.py

# The tests start formup hundreds of times, and it should not be compiled for each.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-docs test-hosts machines-image test-machines test-kubernetes test-openstack test-libvirt test-slow test-tools test-aws test-teams lint docs chaos \
	bench bench-loopback bench-real-work bench-transfers bench-ansible bench-heat bench-pull bench-watching bench-scale bench-masking ask-heat

demo: .venv/.installed
	@set -e; trap '$(BIN)/formup destroy --yes $(DEMO)' EXIT; \
	$(BIN)/formup apply --yes $(DEMO); \
	url=$$($(BIN)/formup outputs url $(DEMO)); \
	echo; echo "Asking $$url four times:"; \
	for visit in 1 2 3 4; do $(BIN)/python examples/demo/server.py ask $$url; done; \
	echo; echo "Applying again:"; \
	$(BIN)/formup apply --yes $(DEMO); \
	echo; echo "Taking it down:"

test: .venv/.dev
	$(BIN)/pytest $(MAIN_TESTS) -m 'not slow' $(addprefix --ignore ,$(HOST_TESTS))

test-docs: .venv/.dev
	$(BIN)/pytest --numprocesses 3 --dist worksteal tests/docs

test-hosts: .venv/.dev
	$(BIN)/pytest $(MAIN_TESTS) -m 'not slow' $(HOST_TESTS)

machines-image: .venv/.dev
	$(BIN)/python rig/machines.py image

test-machines: machines-image
	$(BIN)/pytest --numprocesses 3 --dist worksteal tests/machines

test-kubernetes: .venv/.dev $(TOOLS)/kubernetes-1.33 $(TOOLS)/kubernetes-1.34
	$(BIN)/python rig/machines.py image kubernetes
	$(BIN)/pytest tests/kubernetes

test-openstack: .venv/.dev
	$(BIN)/python rig/machines.py image openstack
	$(BIN)/pytest --capture no tests/openstack/test_openstack_example.py

test-libvirt: .venv/.dev
	$(BIN)/python rig/machines.py image openstack
	$(BIN)/pytest --capture no tests/openstack/test_libvirt.py

test-slow: .venv/.dev
	$(BIN)/pytest $(MAIN_TESTS) -m slow

test-tools: .venv/.dev .venv/heat/bin/heat-engine
	$(BIN)/pytest --numprocesses 3 tests/tools

test-aws: .venv/.dev
	$(BIN)/pytest --numprocesses 4 --dist worksteal tests/aws

test-teams: .venv/.dev
	$(BIN)/pytest --numprocesses 3 tests/teams
	$(BIN)/pytest --numprocesses 3 --postgresql $(STATE_TESTS)

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python -m rig.reference
	$(BIN)/python -m tests.docs.examples

chaos: .venv/.dev
	$(BIN)/python -m tests.histories --count 10000
	$(BIN)/python -m rig.chaos --faults 1000

# A missed target fails its benchmark, and the others still run.
bench:
	$(MAKE) --keep-going bench-loopback bench-real-work bench-transfers bench-scale

bench-real-work: machines-image .venv/peers/bin/ansible-playbook
	PATH="$(CURDIR)/$(BIN):$$PATH" PEERS_VENV=.venv/peers $(BIN)/python -m benchmarks.real_work

bench-loopback: .venv/.installed .venv/peers/bin/pyinfra
	PATH="$(CURDIR)/$(BIN):$$PATH" PEERS_VENV=.venv/peers $(BIN)/python benchmarks/compare.py

bench-transfers: .venv/.installed
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m benchmarks.transfers

bench-ansible: .venv/.installed .venv/peers/bin/ansible-playbook
	PATH="$(CURDIR)/$(BIN):$$PATH" PEERS_VENV=.venv/peers $(BIN)/python benchmarks/compare.py --playbooks --rounds 3

bench-heat: .venv/.installed .venv/heat/bin/heat-engine
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python benchmarks/hot.py .venv/heat/bin/python

bench-pull: .venv/.dev
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python benchmarks/pull.py

bench-watching: machines-image
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python -m benchmarks.watching

bench-scale: .venv/.dev
	$(BIN)/python benchmarks/scale.py --parts 1000 4000
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python benchmarks/scale.py

bench-masking: .venv/.installed
	$(BIN)/python benchmarks/masking.py

ask-heat: .venv/heat/bin/heat-engine
	.venv/heat/bin/python rig/ask_heat.py tests/cases/hot/*/

.venv/.installed: pyproject.toml requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "formup needs Python 3.11 or later: make PYTHON=...")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements-dev.txt --editable .
	@touch $@

.venv/.dev: .venv/.installed
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	@touch $@

.venv/peers/bin/pyinfra: | .venv/.installed
	$(PYTHON) -m venv .venv/peers
	.venv/peers/bin/pip install --quiet 'pyinfra==3.10.*'

.venv/peers/bin/ansible-playbook: .venv/peers/bin/pyinfra
	.venv/peers/bin/pip install --quiet 'ansible-core==2.19.*'

.venv/heat/bin/heat-engine: | .venv/.installed
	$(PYTHON) -m venv .venv/heat
	.venv/heat/bin/pip install --quiet 'openstack-heat==27.0.1' \
		os-collect-config os-refresh-config os-apply-config dib-utils

$(TOOLS)/kubernetes-%:
	micromamba create --quiet --yes --prefix $@ --channel conda-forge 'kubernetes-server=$*.*' 'kubernetes-client=$*.*'

PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
USERS_PATH := $(PATH)
export PATH := $(BIN):$(PATH)

.PHONY: demo test unit lab-test scenarios sanity lint docs lab-down lab-support \
	bench-probe bench-rollout bench-controller bench-report bench-verdicts \
	test-real-driver test-real-boot test-gpu test-forky chaos sequences picture

demo: lab-support .venv/run
	@python -m lab.demo

# The site's scenario mostly waits, so it starts first. `make scenarios` adds the fleets.
test: lab-support .venv/test .venv/oldest/ready .venv/importer/ready
	$(MAKE) --jobs=3 --output-sync --keep-going scenario-site unit-and-lab-test scenario-default scenario-roles sanity

# Much of a lab test is waiting, so more run at once than there are cores. tests/conftest.py has the order.
POOL := pytest -q -n 4 --dist loadfile --no-loadscope-reorder
.PHONY: unit-and-lab-test
unit-and-lab-test: lab-support .venv/test .venv/oldest/ready
	$(POOL) --durations=15 tests/lab tests/unit

unit: .venv/test
	pytest -q -n 2

lab-test: lab-support .venv/test .venv/oldest/ready
	$(POOL) tests/lab

SCENARIOS := $(patsubst molecule/%/molecule.yml,scenario-%,$(wildcard molecule/*/molecule.yml))
scenarios: lab-support .venv/test
	$(MAKE) --jobs=5 --output-sync $(SCENARIOS)

# A lab ends with the process that owns it, so a killed run leaves nothing behind.
scenario-%:
	LAB_OWNER=$$$$ MOLECULE_GLOB="molecule/*/molecule.yml" molecule test -s $*

sanity: .venv/test .venv/importer/ready
	tools/sanity.sh

docs: .venv/run
	PYTHONPATH=collections python tools/variables_page.py
	PYTHONPATH=collections python tools/states_page.py
	PYTHONPATH=collections python tools/findings_page.py

lint: .venv/test
	ruff check
	ruff format --check
	mypy
	ansible-lint

lab-down:
	$(PYTHON) -m lab down --all

bench-probe: .venv/test
	python -m bench.probe

bench-rollout: lab-support .venv/test
	python -m bench.rollout
	python -m bench.rollout.in_lab

bench-controller: lab-support .venv/test
	python -m bench.controller

bench-report: .venv/test
	python -m bench.report

bench-verdicts: .venv/test
	python -m bench.verdicts

picture: lab-support .venv/test
	python -m bench.picture

test-real-driver: lab-support .venv/test
	python -m pytest tests/real_driver -s

test-real-boot: lab-support .venv/test
	python -m pytest tests/real_boot -s --durations=0

# It tries the user's own Python and torch, and installs nothing.
test-gpu: PATH := $(USERS_PATH)
test-gpu:
	@$(PYTHON) -m bench.gpu

# Debian's next release, with Slurm 26.05. Its packages keep changing, so it stays out of CI.
test-forky: export LAB_SUITE := forky
test-forky: lab-support .venv/test
	pytest -q tests/lab/slurm
	$(MAKE) --jobs=2 --output-sync scenario-fleet scenario-site

chaos: lab-support .venv/run
	python -m lab.chaos $(SEEDS)

sequences: .venv/test
	PYTHONPATH=collections python -m lab.inprocess.sequences --count 10000

lab-support:
	@$(PYTHON) -m lab check

.venv/run: requirements.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	touch $@

.venv/test: .venv/run requirements-test.txt
	$(BIN)/pip install --quiet -r requirements-test.txt
	touch $@

# The oldest ansible-core that is supported, and galaxy-importer, whose pins clash with ours.
.venv/oldest/ready: NEEDS := ansible-core==2.16.* "cryptography<51"
.venv/importer/ready: NEEDS := galaxy-importer==0.4.44
.venv/%/ready: | .venv/run
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet $(NEEDS)
	touch $@

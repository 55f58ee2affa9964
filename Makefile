# Each target builds the virtual environment that it needs.

PYTHON ?= python3
# The pinned grpcio-tools and the oldest numpy have no wheels for Python 3.13 or later.
OLD_PYTHON ?= $(PYTHON)
# More for pytest, such as: make test ARGS="tests/cli -x"
ARGS ?=
# Many tests wait on a process or a timeout, so this helps even on two cores. 0 runs them in turn.
JOBS ?= 3

# Installs skip compiling, so without this every process that a test starts would compile numpy.
unexport PYTHONDONTWRITEBYTECODE

PARALLEL = -n $(JOBS) --dist worksteal
# These folders have targets of their own.
SEPARATE := $(addprefix --ignore=tests/,cluster integrations kubernetes)
PINNED := -c requirements/constraints.txt
WITH_ETCD := PATH="$$PATH:$(CURDIR)/.venv-etcd/bin"
INPUTS := pyproject.toml $(wildcard requirements/*.txt)

.PHONY: help demo test test-cluster test-compose test-kubernetes test-integrations test-languages test-heavy test-long test-oldest test-packaging lint protos check-protos bench clean

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-18s %s\n", $$1, $$2 }' Makefile

demo: .venv/ready ## Start a server, load a small sample and print lookups
	@.venv/bin/python examples/demo.py

test: .venv/ready-test ## Run the tests
	.venv/bin/python -m pytest $(PARALLEL) $(SEPARATE) $(ARGS)

test-cluster: .venv-full/ready .venv-etcd/ready ## Test shards and replicas on a real etcd
	$(WITH_ETCD) .venv-full/bin/python -m pytest $(PARALLEL) tests/cluster $(ARGS)

# The time limit on a test must leave out the build of the image, which has its own.
test-compose: .venv/ready-test .venv-etcd/ready ## Build the image, and test it with Docker Compose
	$(WITH_ETCD) .venv/bin/python -m pytest -m compose -o timeout_func_only=true tests/compose $(ARGS)

test-kubernetes: .venv-full/ready .venv-etcd/ready .venv-kubernetes/ready ## Give the manifests to a real API server
	$(WITH_ETCD):"$(CURDIR)/.venv-kubernetes/bin" .venv-full/bin/python -m pytest tests/kubernetes $(ARGS)

test-integrations: .venv-integrations/ready .venv-java/ready .venv-valkey/ready .venv-etcd/ready ## Test on the real Ray, Spark and Feast
	$(WITH_ETCD):"$(CURDIR)/.venv-java/bin:$(CURDIR)/.venv-valkey/bin" .venv-integrations/bin/python -m pytest -n 2 --dist loadfile tests/integrations $(ARGS)

test-languages: .venv/ready-test .venv-buf/ready .venv-grpc/ready ## Lint the protos with buf, and make a lookup from C++
	PATH="$$PATH:$(CURDIR)/.venv-buf/bin:$(CURDIR)/.venv-grpc/bin" .venv/bin/python -m pytest -m languages tests/languages $(ARGS)

test-heavy: .venv-full/ready ## Run the tests that move gigabytes
	.venv-full/bin/python -m pytest -m heavy $(ARGS)

test-long: .venv-full/ready .venv-etcd/ready ## Run the fault, kill, fuzz and soak tests at full length
	$(WITH_ETCD) .venv-full/bin/python -m pytest -m long -s $(ARGS)

test-oldest: .venv-oldest/ready ## Run the core tests on the oldest dependencies allowed
	.venv-oldest/bin/python -m pytest $(PARALLEL) $(SEPARATE) $(addprefix --ignore=tests/,benchmarks examples model server/lifetimes soak) $(ARGS)

test-packaging: .venv-lint/ready ## Install as users do, and use the result
	.venv-lint/bin/python -m pytest -m packaging tests/packaging $(ARGS)

# The peers' programs come last on the PATH, so that one you have installed wins.
bench: .venv-bench/ready .venv-torch/ready .venv-valkey/ready .venv-etcd/ready ## Measure beside the peers; ARGS=--help lists the options
	TORCH_PYTHON="$${TORCH_PYTHON:-$(CURDIR)/.venv-torch/bin/python}" \
		PATH="$$PATH:$(CURDIR)/.venv-valkey/bin:$(CURDIR)/.venv-etcd/bin" .venv-bench/bin/python -m benchmarks $(ARGS)

lint: .venv-lint/ready ## Check format, lint, types and the direction of imports
	.venv-lint/bin/ruff format --check
	.venv-lint/bin/ruff check
	.venv-lint/bin/mypy
	.venv-lint/bin/lint-imports

protos: .venv-protos/ready ## Generate the protobuf classes from protos/
	.venv-protos/bin/python scripts/generate_protos.py

check-protos: .venv-protos/ready ## Fail if the generated classes have drifted from protos/
	.venv-protos/bin/python scripts/generate_protos.py --check

clean: ## Remove the environments and caches
	rm -rf .venv .venv-* .mypy_cache .ruff_cache .pytest_cache .hypothesis .import_linter_cache

# $(call new_venv,PYTHON,TEST,WORDS) makes the target's folder, if PYTHON's version passes TEST.
define new_venv
	@$(1) -c 'import sys; sys.exit(0 if $(2) else "This needs $(3)")'
	$(1) -m venv --clear $(@D)
endef
version := sys.version_info[:2]
VENV = $(call new_venv,$(PYTHON),$(version) >= (3, 11),Python 3.11 or later: set PYTHON)
OLD_VENV = $(call new_venv,$(OLD_PYTHON),(3, 11) <= $(version) <= (3, 12),Python 3.11 or 3.12: set OLD_PYTHON)
INSTALL = $(@D)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile
# Writes the constraints without those that requirements/feast.txt pins in its own way.
PIN_FOR_FEAST = sed -n 's/^\(.*==\).*/^\1/p' requirements/feast.txt | grep -v -f - requirements/constraints.txt > $(@D)/constraints.txt

.venv/ready: $(INPUTS)
	$(VENV)
	$(INSTALL) $(PINNED) -e .
	@touch $@

.venv/ready-test: .venv/ready
	$(INSTALL) $(PINNED) -e '.[server,files]' -r requirements/test.txt -r requirements/files.txt
	@touch $@

.venv-full/ready: $(INPUTS)
	$(VENV)
	$(INSTALL) $(PINNED) -e '.[server,files]' -r requirements/test.txt -r requirements/files.txt -r requirements/fuzz.txt
	@touch $@

.venv-lint/ready: $(INPUTS)
	$(VENV)
	$(INSTALL) $(PINNED) -e '.[server,files]' -r requirements/test.txt -r requirements/lint.txt
	@touch $@

.venv-oldest/ready: $(INPUTS)
	$(OLD_VENV)
	$(@D)/bin/python scripts/oldest_requirements.py > $(@D)/oldest.txt
	sed 's/==.*/==/; s/_/-/g; s/^/^/' $(@D)/oldest.txt | grep -v -f - requirements/constraints.txt > $(@D)/others.txt
	$(INSTALL) -c $(@D)/oldest.txt -c $(@D)/others.txt -e . -r requirements/test.txt
	@touch $@

.venv-integrations/ready: $(INPUTS)
	$(VENV)
	$(PIN_FOR_FEAST)
	$(INSTALL) -c $(@D)/constraints.txt -e '.[server,files]' -r requirements/test.txt -r requirements/integrations.txt
	@touch $@

.venv-bench/ready: $(INPUTS)
	$(VENV)
	$(PIN_FOR_FEAST)
	$(INSTALL) -c $(@D)/constraints.txt -e '.[server,files]' -r requirements/bench.txt
	@touch $@

# $(call program,COMMAND,PACKAGE) takes a program from conda-forge, unless it is on the PATH. If
# there is none, its tests skip, and the benchmark reports it as missing.
define program
	@command -v $(1) \
		|| { micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge $(2) && touch $@; } \
		|| echo "No $(1) on the PATH, and micromamba did not install one"
endef

.venv-valkey/ready:
	$(call program,$(if $(shell command -v redis-server),redis-server,valkey-server),valkey-server)

.venv-etcd/ready:
	$(call program,etcd,etcd)

.venv-buf/ready:
	$(call program,buf,buf)

.venv-grpc/ready:
	$(call program,grpc_cpp_plugin,libgrpc pkg-config zlib)

.venv-java/ready:
	$(call program,java,openjdk=21)

.venv-kubernetes/ready:
	$(call program,kube-apiserver,kubernetes-server)

# PyPI's torch for Linux brings gigabytes of CUDA. The benchmark itself cannot reach the network.
.venv-torch/ready: $(INPUTS)
	@{ test -x $(@D)/bin/python || micromamba create --yes --quiet --prefix $(CURDIR)/$(@D) --channel conda-forge python=3.11 pip pytorch-cpu 'libblas=*=*openblas'; } \
		&& $(INSTALL) --root-user-action ignore $(PINNED) -e . && $(@D)/bin/python examples/movielens.py && touch $@ \
		|| echo "No torch for the benchmark: set TORCH_PYTHON to a Python that has it"

.venv-protos/ready: requirements/protos.txt
	$(OLD_VENV)
	$(INSTALL) -r requirements/protos.txt
	@touch $@

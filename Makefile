# `make demo` and `make test` set up all that they need. After either, plain `cargo` works.

PYTHON ?= python3
MLIR := .toolchain/mlir/bin/llvm-config
VENV := .venv/.installed
NEWEST_JAX := .toolchain/newest-jax
PYTORCH := .toolchain/pytorch
FLAX := .toolchain/flax
ENGINES := .toolchain/engines
MPI := .toolchain/mpi/mpirun
ECOSYSTEM := .toolchain/ecosystem
PLUGIN := target/plugin

.PHONY: embed gpt2 llama demo dist wheel test test-library test-plugin test-ecosystem test-mpi test-newest-jax test-pytorch test-llama lint bench setup

demo: | $(MLIR)
	cargo build --release
	target/release/tracelo dump gpt2_block
	target/release/tracelo bench gpt2_block

# The prompt reaches the program through the environment, so that the shell never reads it.
PROMPT ?= Alan Turing theorized that computers would one day become
gpt2: export GPT2_PROMPT := $(value PROMPT)
gpt2: | $(MLIR)
	cargo run --release --package gpt2 -- $(FLAGS) -- "$$GPT2_PROMPT"

llama: | $(MLIR)
	cargo run --release --package llama -- $(FLAGS)

embed: target/minilm/model.jax | $(MLIR)
	cargo run --release --package embed -- $(<D) $(FLAGS)

target/minilm/model.jax: examples/embed/export.py $(FLAX)/.installed
	$(FLAX)/bin/python $< $(@D)

dist: setup
	cargo build --release
	scripts/build-dist.sh target/release/tracelo target/dist

wheel: setup
	cargo build --release --package tracelo-plugin
	scripts/build-wheel.sh target/release/libtracelo_plugin.so target/wheels

# Installs the wheel of folder $(1) where PYTHONPATH can name it.
define install-wheel
	rm -rf $(PLUGIN)/site
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --target $(PLUGIN)/site $(1)/*.whl
endef

test-plugin test-ecosystem: export PYTHONPATH := $(CURDIR)/$(PLUGIN)/site

test-plugin: setup $(NEWEST_JAX)/.installed
	cargo build --workspace --all-targets
	scripts/build-wheel.sh target/debug/libtracelo_plugin.so $(PLUGIN)
	$(call install-wheel,$(PLUGIN))
	.venv/bin/python plugin/tests/through_jax.py
	$(NEWEST_JAX)/bin/python plugin/tests/through_jax.py

# Flax, Optax, BlackJAX and Diffrax on the plugin, with both versions of JAX.
test-ecosystem: wheel $(NEWEST_JAX)/.installed
	$(call install-wheel,target/wheels)
	set -e; for base in .venv $(NEWEST_JAX); do \
	    own=$(ECOSYSTEM)/$$(basename $$base); \
	    $$base/bin/python -m venv $$own; \
	    $$own/bin/python -m pip install --quiet --disable-pip-version-check flax optax blackjax diffrax \
	        jax==$$($$base/bin/python -c 'import jax; print(jax.__version__)'); \
	    $$own/bin/python plugin/tests/ecosystem.py; done

test: setup
	cargo test --workspace

test-library: setup
	CASE= cargo test --workspace --test suite ops::

test-mpi lint bench: export PATH := $(PATH):$(CURDIR)/$(dir $(MPI))

test-mpi: | $(MLIR) $(MPI)
	cargo build --workspace --features mpi --example train_sharded
	cargo test --workspace --features mpi --test processes

test-newest-jax test-pytorch: export TRACELO := $(CURDIR)/target/debug/tracelo

test-newest-jax: $(NEWEST_JAX)/.installed | $(MLIR)
	cargo build --workspace --all-targets
	set -e; for script in exported_functions jax_exports sharded_modules producers diffrax_solves; do \
	    $(NEWEST_JAX)/bin/python tests/oracle/$$script.py; done

# This downloads about 4 GB. PyTorch/XLA links against Python's shared library.
test-pytorch: $(PYTORCH)/.installed | $(MLIR)
	cargo build --workspace --all-targets
	LD_LIBRARY_PATH=$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_config_var("LIBDIR"))') \
	    PJRT_DEVICE=CPU $(PYTORCH)/bin/python tests/oracle/pytorch_models.py $(FLAGS)

# This downloads transformers, and the checkpoint.
test-llama: $(ENGINES)/.installed | $(MLIR)
	cargo build --release --package llama
	$(ENGINES)/bin/python examples/llama/reference.py target/release/llama

lint: setup | $(MPI)
	cargo fmt --all --check
	cargo clippy --workspace --all-targets -- -D warnings
	cargo clippy --workspace --all-targets --features mpi -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# Every figure of docs/performance.md. Run it with nothing else running. The other engines are a download of about 4 GB.
bench: wheel $(ENGINES)/.installed | $(MPI)
	cargo build --release
	cargo bench --no-run
	$(ENGINES)/bin/python benches/race_models.py target/release/tracelo --keep target/models
	.venv/bin/python benches/race.py target/release/tracelo --rounds 5 | tee target/race.txt
	.venv/bin/python benches/chart.py < target/race.txt > target/race.svg
	.venv/bin/python benches/race.py target/release/tracelo --workloads benches/odd_workloads.py
	.venv/bin/python benches/race.py target/release/tracelo --workloads benches/science_workloads.py
	.venv/bin/python benches/memory.py target/release/tracelo
	.venv/bin/python benches/jax_overheads.py
	$(call install-wheel,target/wheels)
	PYTHONPATH=$(PLUGIN)/site .venv/bin/python benches/race_plugin.py
	PYTHONPATH=$(PLUGIN)/site .venv/bin/python benches/plugin_overheads.py
	cargo bench
	cargo bench --features mpi --bench processes

setup: $(VENV) | $(MLIR)

$(MLIR):
	scripts/install-mlir.sh

$(MPI):
	scripts/install-mpi.sh

$(NEWEST_JAX)/.installed: tests/oracle/newest-jax.txt
	scripts/install-newest-jax.sh
	touch $@

$(PYTORCH)/.installed: tests/oracle/pytorch.txt
$(FLAX)/.installed: examples/embed/requirements.txt
$(ENGINES)/.installed: benches/models.txt
$(PYTORCH)/.installed $(FLAX)/.installed $(ENGINES)/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

$(VENV): requirements.txt
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --requirement requirements.txt
	cd .venv && ln -sfn lib/python*/site-packages/xla_plugins/xla_cpu_pjrt pjrt
	touch $@

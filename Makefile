# `make demo` and `make test` set up all that they need. After either, plain `cargo` works.

PYTHON ?= python3
MLIR := .toolchain/mlir/bin/llvm-config
VENV := .venv/.installed
NEWEST_JAX := .toolchain/newest-jax
PYTORCH := .toolchain/pytorch
FLAX := .toolchain/flax
ENGINES := .toolchain/engines
LLAMA_CPP := .toolchain/llama-cpp
APPS := .toolchain/apps
MPI := .toolchain/mpi/mpirun
ECOSYSTEM := .toolchain/ecosystem
PLUGIN := target/plugin
AARCH64 := .toolchain/aarch64
RESNET := target/resnet
CONSUMERS := target/consumers
CASES := target/portable-check/cases

# What `wheel`, `dist` and `test-wheel` are for: x86_64 or aarch64, with this glibc or a newer one.
HOST := $(shell uname -m)
ARCH := $(HOST)
GLIBC := 2.28
FOREIGN := $(filter-out $(HOST),$(ARCH))
PORTABLE := .toolchain/portable/$(ARCH)
BUILT := target/portable/$(ARCH)
WHEELS := target/wheels$(FOREIGN:%=-%)

.PHONY: c classify embed gpt2 llama demo dist portable-check portable-build wheel test test-emulated test-compiled test-features
.PHONY: test-consumers test-library test-plugin test-wheel test-ecosystem test-mpi test-newest-jax test-pytorch test-torchax test-llama lint bench bench-quantized setup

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

embed: target/minilm/model.tracelo
	cargo run --release --package embed -- $(<D) $(FLAGS)

target/minilm/model.tracelo: target/minilm/model.jax | $(MLIR)
	cargo run --release --bin tracelo -- compile $< --output $@ --max batch=64 --max length=256

target/minilm/model.jax: examples/embed/export.py $(FLAX)/.installed
	$(FLAX)/bin/python $< $(@D)

c:
	cargo build --release --package tracelo-c

# The export downloads PyTorch, about 4 GB, and the weights.
classify: $(RESNET)/resnet50.jax | $(MLIR)
	cargo build --release --package tracelo --package tracelo-c
	target/release/tracelo compile $< --output $(RESNET)/resnet50.tracelo
	cargo build --release --manifest-path examples/classify/Cargo.toml --target-dir target/classify
	$(CC) -O2 -I crates/c/include examples/classify/classify.c -o target/classify/from-c \
	    -L target/release -ltracelo_c -Wl,-rpath,$(CURDIR)/target/release
	target/classify/release/classify $(RESNET)/resnet50.tracelo $(RESNET)/image.rgb
	target/classify/from-c $(RESNET)/resnet50.tracelo $(RESNET)/image.rgb | diff - $(RESNET)/pytorch.txt

$(RESNET)/resnet50.jax: examples/classify/export_resnet.py $(ENGINES)/.installed
	$(ENGINES)/bin/python $< $(@D)

# The op table's rows, as modules with their inputs and our results.
.PHONY: $(CASES)
$(CASES): | $(MLIR)
	rm -rf $@
	CASES=$(abspath $@) cargo test --workspace --test suite ops::dumps::every_row -- --ignored

portable-check: $(CASES)
	cargo build --release --package portable-check --target-dir target/without-mlir
	strip -o $(<D)/check target/without-mlir/release/portable-check
	cp LICENSE $(<D)
	du -sh $(<D)

portable-build: setup $(PORTABLE)/.installed | $(FOREIGN:%=.toolchain/%/cargo)
	scripts/portable/build.sh $(ARCH) $(BUILT)

dist: portable-build
	install -D $(BUILT)/tracelo target/dist/tracelo/bin/tracelo
	cp LICENSE target/dist/tracelo
	tar --create --gzip --file target/dist/tracelo-$(ARCH).tar.gz --directory target/dist tracelo

wheel: portable-build
	scripts/build-wheel.sh $(BUILT)/libtracelo_plugin.so $(WHEELS) $(GLIBC)

# The wheel and the command on the oldest glibc that they are for, and under qemu if they are for another architecture.
test-wheel: wheel $(PORTABLE)/python/.installed
	$(PORTABLE)/python/bin/old-python -m pip install --quiet --disable-pip-version-check --root-user-action=ignore \
	    --no-deps --force-reinstall $(WHEELS)/*.whl
	printf '#!/bin/sh\nexec "%s" "%s" "$$@"\n' $(CURDIR)/$(PORTABLE)/run $(CURDIR)/$(BUILT)/tracelo > $(BUILT)/old-tracelo
	chmod +x $(BUILT)/old-tracelo
	TRACELO=$(BUILT)/old-tracelo $(PORTABLE)/python/bin/old-python tests/oracle/wheel_and_command.py $(ARCH) $(GLIBC)
	$(PORTABLE)/python/bin/old-python crates/plugin/tests/through_jax.py
ifdef CONFORMANCE
	.venv/bin/python scripts/conformance.py $(BUILT)/old-tracelo $(CONFORMANCE)
endif

# Installs the wheel of folder $(1) where PYTHONPATH can name it.
define install-wheel
	rm -rf $(PLUGIN)/site
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --no-deps --target $(PLUGIN)/site $(1)/*.whl
endef

test-plugin test-ecosystem: export PYTHONPATH := $(CURDIR)/$(PLUGIN)/site

test-plugin: setup $(NEWEST_JAX)/.installed
	cargo build --workspace --all-targets
	mkdir -p $(PLUGIN)
	strip -o $(PLUGIN)/stripped.so target/debug/libtracelo_plugin.so
	scripts/build-wheel.sh $(PLUGIN)/stripped.so $(PLUGIN)
	$(call install-wheel,$(PLUGIN))
	target/debug/portable-check target/debug/libtracelo_plugin.so --only callbacks
	target/debug/portable-check .venv/pjrt/xla_cpu_pjrt.so --only products,donation,training,callbacks
	.venv/bin/python crates/plugin/tests/through_jax.py
	$(NEWEST_JAX)/bin/python crates/plugin/tests/through_jax.py
	.venv/bin/python crates/plugin/tests/asynchronous.py
	$(NEWEST_JAX)/bin/python crates/plugin/tests/asynchronous.py
	cargo test --workspace --lib newest_header -- --ignored
	.venv/bin/python crates/plugin/tests/ffi_through_jax.py
	$(NEWEST_JAX)/bin/python crates/plugin/tests/ffi_through_jax.py

# Flax, Optax, BlackJAX and Diffrax on the plugin, with both versions of JAX.
test-ecosystem: wheel $(NEWEST_JAX)/.installed
	$(call install-wheel,target/wheels)
	set -e; for base in .venv $(NEWEST_JAX); do \
	    own=$(ECOSYSTEM)/$$(basename $$base); \
	    $$base/bin/python -m venv $$own; \
	    $$own/bin/python -m pip install --quiet --disable-pip-version-check flax optax blackjax diffrax \
	        jax==$$($$base/bin/python -c 'import jax; print(jax.__version__)'); \
	    $$own/bin/python crates/plugin/tests/ecosystem.py; done

test: setup
	cargo test --workspace

test-library: setup
	CASE= cargo test --workspace --test suite ops::

# The op table on XLA and IREE. IREE's compiled modules are kept for the next run.
test-consumers: setup
	rm -rf $(CONSUMERS)/f64 $(CONSUMERS)/f32
	CASES=$(CURDIR)/$(CONSUMERS)/f64 cargo test --workspace --test suite ops::dumps::every_row -- --ignored
	CASES=$(CURDIR)/$(CONSUMERS)/f32 cargo test --workspace --test suite ops::dumps::rows_in_f32 -- --ignored
	cargo build --workspace --bin tracelo --bin portable-check
	.venv/bin/python tests/oracle/consumers.py target/debug $(CONSUMERS) $(FLAGS)

test-features: $(VENV)
	cargo test --package tracelo --no-default-features --test without_llvm

# A CPU that has AVX, under a system that has turned it off.
WITHOUT_AVX := qemu-x86_64 -cpu max,-xsave

test-emulated: setup | $(AARCH64)/cargo
	cargo build --workspace --all-targets
	TRACELO=target/debug/tracelo .venv/bin/python tests/oracle/compiled_fixture.py target/fresh
	$(AARCH64)/cargo test --package tracelo-runtime --lib --test programs --test varying
	COMPILED=$(CURDIR)/target/fresh $(AARCH64)/cargo test --package tracelo-runtime --test programs every_routine
	CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_RUNNER="$(WITHOUT_AVX)" cargo test --workspace --test programs every_routine

RUN_FILES := target/release/examples/run_files
RUN_FILES_AARCH64 := $(AARCH64)/run target/aarch64/aarch64-unknown-linux-gnu/release/examples/run_files

test-compiled: setup | $(AARCH64)/cargo
	cargo build --release --bin tracelo --example run_files
	$(AARCH64)/cargo build --release --package tracelo-runtime --example run_files
	set -e; for list in workloads odd_workloads science_workloads; do \
	    check=".venv/bin/python benches/race_compiled.py target/release/tracelo --rounds 0 --workloads benches/$$list.py"; \
	    $$check --runner "$(RUN_FILES)"; \
	    $$check --runner "$(RUN_FILES_AARCH64)" --target aarch64; done
ifdef CONFORMANCE
	scripts/compiled_conformance.py target/release/tracelo $(CONFORMANCE) native $(RUN_FILES)
	scripts/compiled_conformance.py target/release/tracelo $(CONFORMANCE) aarch64 $(RUN_FILES_AARCH64)
endif

test-mpi lint bench: export PATH := $(PATH):$(CURDIR)/$(dir $(MPI))

test-mpi: | $(MLIR) $(MPI)
	cargo build --workspace --features mpi --example train_sharded
	cargo test --workspace --features mpi --test processes

test-newest-jax test-pytorch test-torchax: export TRACELO := $(CURDIR)/target/debug/tracelo

test-newest-jax: $(NEWEST_JAX)/.installed | $(MLIR)
	cargo build --workspace --all-targets
	set -e; for script in exported_functions jax_exports sharded_modules producers diffrax_solves; do \
	    $(NEWEST_JAX)/bin/python tests/oracle/$$script.py; done

# This downloads about 4 GB. PyTorch/XLA links against Python's shared library.
test-pytorch: $(PYTORCH)/.installed | $(MLIR)
	cargo build --workspace --all-targets
	LD_LIBRARY_PATH=$$($(PYTHON) -c 'import sysconfig; print(sysconfig.get_config_var("LIBDIR"))') \
	    PJRT_DEVICE=CPU $(PYTORCH)/bin/python tests/oracle/pytorch_models.py $(FLAGS)

test-torchax: $(ENGINES)/.installed | $(MLIR)
	cargo build --workspace --all-targets
	$(ENGINES)/bin/python tests/oracle/torchax_recipes.py

# This downloads transformers, and the checkpoint.
test-llama: $(ENGINES)/.installed | $(MLIR)
	cargo build --release --package llama
	$(ENGINES)/bin/python examples/llama/reference.py target/release/llama
	$(ENGINES)/bin/python examples/llama/reference_gguf.py target/release/llama

lint: setup | $(MPI)
	cargo fmt --all --check
	cargo fmt --manifest-path examples/classify/Cargo.toml --check
	cargo clippy --workspace --all-targets --features mpi -- -D warnings
	cargo clippy --package tracelo --no-default-features --lib --test without_llvm -- -D warnings
	cargo clippy --manifest-path examples/classify/Cargo.toml --target-dir target -- -D warnings
	RUSTDOCFLAGS="-D warnings" cargo doc --workspace --no-deps
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy

# Every figure of docs/performance.md. Run it with nothing else running. The other engines are a download of about 4 GB.
bench-quantized: target/minilm/model.jax $(ENGINES)/.installed $(LLAMA_CPP)/.installed | $(MLIR)
	cargo build --release --package tracelo --package llama
	$(LLAMA_CPP)/bin/python benches/race_llama.py target/release/llama target/gguf
	$(LLAMA_CPP)/bin/python benches/four_bits.py target/release/tracelo target/release/llama target/gguf
	$(ENGINES)/bin/python benches/race_quantized.py target/release/tracelo target/minilm

bench: bench-quantized wheel classify target/minilm/model.tracelo $(NEWEST_JAX)/.installed $(APPS)/.installed | $(MPI)
	cargo build --release --bin tracelo --example run_files
	cargo build --release --package embed
	cargo bench --no-run
	$(ENGINES)/bin/python benches/race_serving.py target/release/embed target/minilm
	$(ENGINES)/bin/python benches/race_models.py target/release/tracelo --keep target/models
	$(NEWEST_JAX)/bin/python benches/race.py target/release/tracelo | tee target/race.txt
	.venv/bin/python benches/chart.py < target/race.txt > target/race.svg
	$(NEWEST_JAX)/bin/python benches/race.py target/release/tracelo --workloads benches/odd_workloads.py
	$(NEWEST_JAX)/bin/python benches/race.py target/release/tracelo --workloads benches/science_workloads.py
	$(NEWEST_JAX)/bin/python benches/race.py target/release/tracelo --workloads benches/cliff_workloads.py
	.venv/bin/python benches/thread_scaling.py target/release/tracelo
	.venv/bin/python benches/race_compiled.py target/release/tracelo --runner $(RUN_FILES) --rounds 5
	.venv/bin/python benches/first_result.py target/release/tracelo $(RESNET) target/classify/release/classify target/classify/from-c
	.venv/bin/python benches/memory.py target/release/tracelo
	.venv/bin/python benches/jax_overheads.py
	$(call install-wheel,target/wheels)
	PYTHONPATH=$(PLUGIN)/site $(APPS)/bin/python benches/race_apps.py
	PYTHONPATH=$(PLUGIN)/site $(APPS)/bin/python benches/race_apps.py --cores 1
	PYTHONPATH=$(PLUGIN)/site $(NEWEST_JAX)/bin/python benches/race_plugin.py
	PYTHONPATH=$(PLUGIN)/site $(NEWEST_JAX)/bin/python benches/primitive_sweep.py
	PYTHONPATH=$(PLUGIN)/site .venv/bin/python benches/plugin_overheads.py
	cargo bench
	cargo bench --features mpi --bench processes

setup: $(VENV) | $(MLIR)

$(MLIR):
	scripts/install-mlir.sh

$(AARCH64)/cargo:
	scripts/install-aarch64.sh

# Cargo does not notice new libraries, and has copied MLIR's old ones into the build.
$(PORTABLE)/.installed: scripts/portable/install.sh scripts/portable/newer_glibc.c
	rm -rf $(BUILT)
	$< $(ARCH) $(GLIBC)
	touch $@

$(PORTABLE)/python/.installed: scripts/portable/install-python.sh requirements.txt | $(PORTABLE)/.installed $(VENV)
	$< $(ARCH) $(GLIBC)
	touch $@

$(MPI):
	scripts/install-mpi.sh

$(NEWEST_JAX)/.installed: tests/oracle/newest-jax.txt
	scripts/install-newest-jax.sh
	touch $@

$(PYTORCH)/.installed: tests/oracle/pytorch.txt
$(FLAX)/.installed: examples/embed/requirements.txt
$(ENGINES)/.installed: benches/models.txt
$(APPS)/.installed: benches/apps.txt
$(LLAMA_CPP)/.installed: benches/llama.txt
$(PYTORCH)/.installed $(FLAX)/.installed $(ENGINES)/.installed $(APPS)/.installed $(LLAMA_CPP)/.installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

$(VENV): requirements.txt
	test -x .venv/bin/python || $(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --quiet --disable-pip-version-check --requirement requirements.txt
	cd .venv && ln -sfn lib/python*/site-packages/xla_plugins/xla_cpu_pjrt pjrt
	touch $@

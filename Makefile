# Each target sets up the virtual environment that it needs. `make TARGET VENV=...` uses another one.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# Naming this version in every install keeps pip from replacing the CPU build by a CUDA one.
INSTALL := $(BIN)/pip install -q --no-compile torch==2.13.0
export ORT_DISABLE_TELEMETRY := 1
# Packages are installed without bytecode, so that only what is imported is compiled, and only once.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo lint test bench wheel-test fuzz sanitize conformance operators test-models test-architectures test-generate
.PHONY: conformance-torch torch-models bench-torch test-tosa bench-tosa

.venv-demo/ready: pyproject.toml
	$(PYTHON) -m venv .venv-demo
	.venv-demo/bin/pip install -q -e .
	touch $@

$(VENV)/ready: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) -e '.[dev,transformers,jax]'
	touch $@

# What the zoo's exporters and the peers need. OpenVINO's only other dependency is its telemetry.
$(VENV)/zoo: $(VENV)/ready
	$(INSTALL) huggingface_hub transformers onnxscript
	$(BIN)/pip install -q --no-deps openvino
	touch $@

demo: .venv-demo/ready
	.venv-demo/bin/python examples/demo.py

lint: $(VENV)/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# It needs Node, and Debian's qemu-user and a C library for the other architecture, which .ci/run installs.
test: lint
	$(BIN)/python -m suites.conformance --sample --jobs 2
	$(BIN)/pytest -q -n auto tests suites/deploy/test_other_cpus.py 'suites/deploy/test_c.py::test_the_example[static]'

bench: $(VENV)/zoo
	$(BIN)/python -m benchmarks $(ONLY)

.PHONY: bench-layers bench-compile bench-callers

# Throughput and latency under four callers at once.
bench-callers: $(VENV)/zoo
	$(BIN)/python -m benchmarks.callers $(ONLY)

bench-layers: $(VENV)/ready
	$(BIN)/python -m benchmarks.layers $(ONLY)

# Times compiling at the revisions BEFORE and AFTER: by default, the last release and the working tree.
bench-compile: $(VENV)/zoo
	$(BIN)/python -m benchmarks.compile_time $(or $(BEFORE),9182833) $(AFTER)

.PHONY: bench-quantized-speed

# llama.cpp is built from its source, for this processor, which needs cmake and g++.
# Without the flags, gcc 12 drops the stores that configure its AMX tiles.
$(VENV)/llama: $(VENV)/zoo
	CMAKE_ARGS=-DLLAVA_BUILD=OFF CXXFLAGS='-fno-tree-dse -fno-dse' $(INSTALL) llama-cpp-python gguf
	touch $@

bench-quantized-speed: $(VENV)/llama
	$(BIN)/python -m benchmarks.quantized $(ONLY)

# It needs Debian's espeak-ng, sox and libsox-fmt-mp3.
wheel-test: $(VENV)/ready
	$(BIN)/pytest -q suites/test_install.py

fuzz: $(VENV)/ready
	$(BIN)/python -m tests.fuzz.rewrites.hunt $(or $(FIRST),0) $(or $(COUNT),100000)

.PHONY: test-large

# It needs 5 GB of disk.
test-large: $(VENV)/ready
	$(BIN)/pytest -q -s suites/test_large_model.py

.PHONY: fuzz-graphs

fuzz-graphs: $(VENV)/ready
	$(BIN)/python -m tests.fuzz.hunt $(or $(FIRST),0) $(or $(COUNT),10000)

# zig cannot link AddressSanitizer. Python itself leaks by design, and the compiler is slow if it is checked too.
sanitize: export ANYSHAPE_CC := env -u LD_PRELOAD gcc -fsanitize=address,undefined -fno-sanitize-recover=all
sanitize: export ASAN_OPTIONS := detect_leaks=0:allocator_may_return_null=1
sanitize: SANITIZED = LD_PRELOAD="$(shell gcc -print-file-name=libasan.so) $(shell gcc -print-file-name=libstdc++.so)" $(BIN)/python
sanitize: $(VENV)/ready
	$(SANITIZED) -m pytest -q -n auto --capture=sys -m 'not footprint' $(filter-out tests/frontends/onnx/%,$(wildcard tests/frontends/*/test_cases.py)) \
		tests/frontends/onnx tests/fuzz tests/targets/cpu tests/composites tests/passes/quantization tests/plan tests/runtime
	$(SANITIZED) -m suites.conformance --sample --jobs 2
	ANYSHAPE_CC= $(BIN)/pytest -q suites/test_pool_races.py

$(VENV)/tosa: $(VENV)/zoo
	$(INSTALL) iree-base-runtime torch-mlir
	touch $@

test-tosa: $(VENV)/tosa
	$(BIN)/pytest -q suites/test_tosa.py suites/test_tosa_model.py

bench-tosa: $(VENV)/tosa
	$(BIN)/python -m benchmarks resnet50 --json build/bench/tosa.json --engines anyshape anyshape-tosa onnxruntime

test-models: $(VENV)/zoo
	$(BIN)/pytest -q -s suites/test_models.py

test-architectures: $(VENV)/zoo
	$(BIN)/pytest -q suites/test_architectures.py

conformance: $(VENV)/ready
	$(BIN)/python -m suites.conformance $(ONLY)

operators: $(VENV)/ready
	$(BIN)/python -m tests.operator_table

$(VENV)/executorch: $(VENV)/zoo
	$(INSTALL) executorch==1.4.1
	touch $@

.PHONY: test-executorch bench-executorch

test-executorch: $(VENV)/executorch
	$(BIN)/pytest -q suites/test_executorch_writer.py suites/test_executorch_reader.py

bench-executorch: $(VENV)/executorch
	$(BIN)/python -m benchmarks.executorch_runtime

conformance-torch: $(VENV)/ready
	$(BIN)/pytest -q suites/test_promotion.py
	$(BIN)/python -m suites.opinfo --jobs 2

torch-models: $(VENV)/zoo
	$(BIN)/pytest -q suites/test_torch_models.py

bench-torch: $(VENV)/zoo
	$(BIN)/python -m benchmarks $(or $(ONLY),minilm resnet50) --json build/bench/pytorch.json \
		--engines anyshape anyshape-export anyshape-dynamo eager torch.compile onnxruntime

.PHONY: bench-first-use test-genai

bench-first-use: $(VENV)/pipelines
	$(BIN)/python -m benchmarks.dynamo_first_use $(ONLY)

test-genai: $(VENV)/zoo
	$(INSTALL) onnxruntime-genai==0.18.0 onnx_ir
	HF_HUB_OFFLINE=1 unshare -rn $(BIN)/python suites/deploy/loopback.py $(BIN)/pytest -q suites/test_genai.py

test-generate: $(VENV)/zoo
	$(BIN)/pytest -q suites/test_generate.py

.PHONY: test-deploy test-arm test-windows test-hub test-ray test-applications

# It needs gcc, and Debian's qemu-user, libc6-arm64-cross and libc6-amd64-cross.
test-deploy: $(VENV)/ready
	$(BIN)/pytest -q -n auto suites/deploy/test_c.py suites/deploy/test_products.py suites/deploy/test_extensions.py \
		suites/deploy/test_small_install.py

# It needs Debian's qemu-user and libc6-arm64-cross.
test-arm: $(VENV)/ready
	$(BIN)/pytest -q -rP suites/deploy/test_arm.py
	$(BIN)/python -m suites.conformance --sample --jobs 2 --engine aarch64 --mode shipped
	$(BIN)/python -m suites.conformance --sample --jobs 2 --engine aarch64+i8mm+bf16 --mode dynamic

# It needs Debian's wine and wine64.
test-windows: $(VENV)/ready
	unshare -rn $(BIN)/python suites/deploy/loopback.py $(BIN)/pytest -q suites/deploy/test_windows.py

test-hub: $(VENV)/ready
	$(BIN)/pytest -q suites/deploy/test_hub.py

test-ray: $(VENV)/ready
	$(INSTALL) -e '.[ray]'
	unshare -rn $(BIN)/python suites/deploy/loopback.py $(BIN)/pytest -q suites/deploy/test_ray.py

# piper-tts is under the GPL. None of these is a dependency of anyshape.
test-applications: $(VENV)/zoo
	$(INSTALL) magika==1.0.3 rapidocr==3.10.0 silero-vad==6.3 piper-tts==1.8.0
	$(BIN)/pytest -q -s suites/deploy/test_applications.py

.PHONY: test-clients

# Optimum and fastembed need older releases of transformers and of the hub's client, so they get a folder of their own.
$(VENV)/clients/ready: $(VENV)/zoo
	$(INSTALL) requests loguru pillow mmh3 py-rust-stemmers ctranslate2 av
	$(BIN)/pip install -q --no-compile --no-deps --upgrade --target $(@D) optimum==2.1.0 optimum-onnx==0.1.0 \
		transformers==4.57.6 huggingface_hub==0.36.2 tokenizers==0.22.2 fastembed==0.9.1 faster-whisper==1.2.1
	touch $@

test-clients: $(VENV)/clients/ready
	CLIENTS=$(abspath $(VENV)/clients) $(BIN)/pytest -q suites/deploy/test_clients.py

.PHONY: test-classical bench-trees

$(VENV)/classical: $(VENV)/ready
	$(INSTALL) scikit-learn skl2onnx lightgbm xgboost-cpu onnxmltools pandas
	touch $@

test-classical: $(VENV)/classical
	$(BIN)/pytest -q -n auto suites/test_classical_ml.py

bench-trees: $(VENV)/classical
	$(BIN)/python -m benchmarks.trees $(ONLY)

.PHONY: test-quantized bench-quantized

# ExecuTorch brings torchao with it.
test-quantized: $(VENV)/executorch
	$(BIN)/pytest -q suites/test_quantized_models.py

bench-quantized: $(VENV)/zoo
	$(BIN)/python -m benchmarks.quantization_quality $(ONLY)

.PHONY: conformance-jax test-jax bench-jax

conformance-jax: $(VENV)/ready
	$(BIN)/python -m suites.jax_harnesses $(ONLY)

$(VENV)/flax: $(VENV)/ready
	$(INSTALL) flax keras
	touch $@

test-jax: $(VENV)/flax
	$(BIN)/pytest -q suites/test_jax_models.py

bench-jax: $(VENV)/flax
	$(BIN)/python -m benchmarks.jax_jit $(ONLY)

.PHONY: test-web test-node bench-web

# The first and the last need Debian's chromium.
build/web/ready: $(VENV)/zoo
	$(INSTALL) playwright
	npm install --silent --no-audit --no-fund --prefix $(@D) onnxruntime-web vite typescript
	touch $@

test-web: build/web/ready
	$(BIN)/pytest -q suites/web/test_browser.py

test-node: $(VENV)/ready
	$(BIN)/pytest -q -n auto suites/web/test_node.py suites/web/test_routines.py
	$(BIN)/python -m suites.conformance --sample --jobs 2 --engine wasm-plain --mode shipped
	$(BIN)/python -m suites.conformance --sample --jobs 2 --engine wasm-relaxed --mode dynamic

bench-web: build/web/ready
	$(BIN)/python -m benchmarks.web $(ONLY)

.PHONY: test-pipelines test-manual bench-pipelines

$(VENV)/pipelines: $(VENV)/zoo
	$(INSTALL) sentence-transformers ctranslate2
	touch $@

# These need Debian's espeak-ng, and the tests its sox and libsox-fmt-mp3.
test-pipelines: $(VENV)/pipelines
	$(BIN)/pytest -q suites/test_pipeline_architectures.py suites/test_pipelines.py

test-manual: $(VENV)/classical
	$(BIN)/pytest -q suites/test_manual.py

bench-pipelines: $(VENV)/pipelines $(VENV)/llama
	$(BIN)/python -m benchmarks.pipelines $(ONLY)

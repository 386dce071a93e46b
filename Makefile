# Every target installs what it needs: into .venv, or under .envs/ for what must stay out of it.
PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --no-compile
# The tests need some 200 packages, which uv installs in a sixth of pip's time. It does not read pip's settings.
UV := $(BIN)/uv pip install --quiet --python $(BIN)/python
# Python compiles the few installed modules that are used on their first import, and has to keep the result.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test quick lint lock latest demo bench soak fuzz ray tensorflow real-models

ENVS := $(addprefix .envs/,sagemaker-inference.stamp sagemaker-containers.stamp sdk2.stamp sdk3.stamp azure.stamp)

# Tests run in two processes. `ARGS="-n 0"` runs them in one, as -s needs.
PROCESSES := --numprocesses=logical --maxprocesses=2
PYTEST := $(BIN)/pytest $(PROCESSES)

test: .venv/dev.stamp $(ENVS)
	$(PYTEST) $(ARGS)

quick: .venv/dev.stamp $(ENVS)
	$(PYTEST) -m "not server" $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

demo: .venv/demo.stamp
	$(BIN)/python model-archive/examples/demo.py

# `make soak REQUESTS=20000 ARGS=asgi` runs one of the parts torchserve, asgi and rollouts.
REQUESTS ?= 100000

soak: .venv/dev.stamp
	$(BIN)/python -m tests.soak --requests $(REQUESTS) $(ARGS)

# torch goes in first, so that no other package picks its version.
.venv/torch.stamp:
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(PIP) "$(TORCH)" uv
	touch $@

.venv/demo.stamp: .venv/torch.stamp setup.cfg pyproject.toml
	$(PIP) --editable . scikit-learn
	touch $@

.venv/dev.stamp: .venv/torch.stamp setup.cfg pyproject.toml requirements-dev.lock
	$(UV) --no-deps --requirement requirements-dev.lock --editable .
	touch $@

# Brings the lock in line with setup.cfg and requirements-dev.txt, and keeps every version that still fits.
# `make lock ARGS=--upgrade` moves to the newest versions, and `ARGS="--upgrade-package pandas"` moves one.
# The lock leaves out torch, the GPU packages that torch would bring, and what CatBoost needs only for its plots.
NOT_LOCKED := torch==|triton==|nvidia-|cuda-|graphviz==|plotly==

lock: .venv/torch.stamp
	cp requirements-dev.lock .venv/resolved.txt
	echo "$(TORCH)" | $(BIN)/uv pip compile --quiet requirements-dev.txt --constraints - \
		--universal --python-version 3.10 --no-header --no-annotate --no-emit-package mimeserve \
		--output-file .venv/resolved.txt $(ARGS)
	echo '# `make lock` writes this file from setup.cfg and requirements-dev.txt.' > requirements-dev.lock
	grep -Ev '^($(NOT_LOCKED))' .venv/resolved.txt >> requirements-dev.lock

# Runs the tests on the newest libraries that a user's `pip install` would bring, beside the same torch.
# MLflow holds some of them back, so it is left out, with the tests that need it. CI does not run this.
# `make latest ARGS=tests/serializers` runs a part.
LATEST := .envs/latest
LATEST_UV := $(BIN)/uv pip install --quiet --python $(LATEST)/bin/python
IMPORT_MLFLOW = $(shell grep -rlE --include='test_*.py' '^(import|from) mlflow' tests)
# The tests of ModelBuilder share a fixture that logs a model to MLflow.
WITHOUT_MLFLOW = $(addprefix --ignore=,$(IMPORT_MLFLOW)) --ignore-glob='*model_builder*' \
	--ignore=tests/archives/test_bundling.py -k 'not mlflow'

latest: $(ENVS)
	$(PYTHON) -m venv --clear $(LATEST)
	$(LATEST)/bin/python -m pip install --quiet --no-compile "$(TORCH)"
	$(LATEST_UV) --editable '.[all,huggingface,onnx,plugins,sagemaker,sklearn]'
	$(LATEST)/bin/python -m pip freeze --exclude-editable > $(LATEST)/newest.txt
	grep -v '^--editable' requirements-dev.txt | $(LATEST_UV) --requirement - --constraints $(LATEST)/newest.txt
	$(LATEST)/bin/pytest $(PROCESSES) $(WITHOUT_MLFLOW) $(ARGS)

# This toolkit would overwrite the files of sagemaker-pytorch-inference, which is in .venv.
.envs/sagemaker-inference.stamp: | .venv/dev.stamp
	$(UV) --no-deps --target .envs/sagemaker-inference sagemaker-inference==1.10.1
	touch $@

# What serves requests in SageMaker's scikit-learn images.
.envs/sagemaker-containers.stamp: | .venv/dev.stamp
	$(UV) --no-deps --target .envs/sagemaker-containers sagemaker-containers==2.8.6.post2 \
		inotify_simple==1.2.1 paramiko bcrypt pynacl invoke
	touch $@

# Azure ML's inference server, which the tests compare with. Its exporter of telemetry is left out.
.envs/azure.stamp: | .venv/dev.stamp
	$(UV) --no-deps --target .envs/azure azureml-inference-server-http==1.5.1
	touch $@

# The SageMaker SDK's two major versions share a name, so each has an environment of its own.
# It holds the SDK and what that imports beyond .venv's packages, which it borrows.
SDK_IMPORTS := google-pasta mock omegaconf antlr4-python3-runtime==4.9.3 platformdirs pytz schema \
	smdebug-rulesconfig tblib
SDK_2 := sagemaker==2.257.7 sagemaker-core==1.0.78 pathos dill multiprocess pox ppft
SDK_3 := sagemaker-serve==1.27.0 sagemaker-core==2.27.0 sagemaker-train==1.27.0 \
	paramiko bcrypt pynacl invoke
SITE := -c "import site; print(site.getsitepackages()[0])"
# Lets the environment that the target stands for import .venv's packages.
BORROW = echo "import site; site.addsitedir('$$($(BIN)/python $(SITE))')" \
	> "$$($(basename $@)/bin/python $(SITE))/borrowed.pth"

.envs/sdk%.stamp: | .venv/dev.stamp
	$(BIN)/python -m venv --clear --without-pip .envs/sdk$*
	$(BIN)/uv pip install --quiet --python .envs/sdk$*/bin/python --no-deps $(SDK_$*) $(SDK_IMPORTS)
	$(BORROW)
	touch $@

# Each peer has an environment of its own. `make bench ARGS="--quick http"` runs a part, and
# `make bench ARGS="--publish http"` writes that part into docs/benchmark-results.md.
# MLServer unpickles models that .venv has fitted, so it gets the same versions of their libraries.
# Its workers crash at start under the newest uvloop.
PEER_mlserver = mlserver==1.7.1 mlserver-sklearn==1.7.1 uvloop==0.21.0 \
	$(shell $(BIN)/python -m pip freeze | grep -E '^(scikit-learn|xgboost-cpu|lightgbm)==')
PEER_mosec := mosec==0.9.8 numpy
PEER_litserve := litserve==0.2.19 numpy

bench: .venv/dev.stamp $(addprefix .envs/peer-,mlserver.stamp mosec.stamp litserve.stamp)
	$(BIN)/python -m benchmarks $(ARGS)

.envs/peer-%.stamp: | .venv/dev.stamp
	$(PYTHON) -m venv --clear .envs/peer-$*
	.envs/peer-$*/bin/python -m pip install --quiet --no-compile "$(TORCH)"
	$(BIN)/uv pip install --quiet --python .envs/peer-$*/bin/python $(PEER_$*)
	touch $@

# SECONDS is for each target. `make fuzz SECONDS=600 ARGS="csv npy"` runs two of them for longer.
SECONDS = 60

fuzz: .venv/dev.stamp .envs/fuzz.stamp
	PYTHONPATH=.envs/atheris $(BIN)/python -m tests.fuzz --seconds $(SECONDS) $(ARGS)

# atheris runs in .venv's Python. schemathesis has an environment of its own, as its needs clash with MLflow's.
.envs/fuzz.stamp: | .venv/dev.stamp
	$(PIP) --no-deps --upgrade --target .envs/atheris atheris==3.0.0
	$(BIN)/python -m venv --clear --without-pip .envs/schemathesis
	$(BIN)/python -m pip --python .envs/schemathesis/bin/python install --quiet --no-compile schemathesis==4.32.5
	touch $@

# Downloads published models, and compares the answers of both servers with those of each model's own library.
# `make real-models ARGS="-k whisper"` runs a part. Speech is made by espeak-ng, which has to be installed.
# What needs torchvision runs in an environment of its own. Status 5 says that ARGS chose none of a part's tests.
WITH_TORCHVISION := tests/real_models/test_timm.py tests/real_models/test_torchvision.py

real-models: .venv/dev.stamp .envs/vision.stamp
	$(BIN)/pytest tests/real_models $(addprefix --ignore=,$(WITH_TORCHVISION)) $(ARGS) || test $$? = 5
	.envs/vision/bin/python -m pytest $(WITH_TORCHVISION) $(ARGS) || test $$? = 5

# Each torchvision is built for one torch, which pip installs first so that no other package picks its version.
.envs/vision.stamp: | .venv/dev.stamp
	$(PYTHON) -m venv --clear .envs/vision
	.envs/vision/bin/python -m pip install --quiet --no-compile torch==2.14.1 torchvision==0.29.1
	$(BIN)/uv pip install --quiet --python .envs/vision/bin/python --editable '.[all,huggingface,onnx,timm]' \
		pytest pytest-xdist torchserve torch-model-archiver
	touch $@

# Runs the Ray Serve recipe of docs/migration.md on a local cluster. Ray's replicas listen on every interface,
# whatever they are told, so the cluster gets a network that has only loopback.
ray: .envs/ray.stamp
	PATH="$$PATH:$(CURDIR)/$(BIN)" unshare --map-root-user --net sh -c \
		'ip link set lo up && .envs/ray/bin/python -m pytest --disable-warnings tests/integration/on_ray.py $(ARGS)'

.envs/ray.stamp: | .venv/dev.stamp
	$(BIN)/python -m venv --clear --without-pip .envs/ray
	$(BORROW)
	.envs/ray/bin/python -m pip install --quiet --no-compile "ray[serve]==2.61.0"
	touch $@

# Serves SavedModels, in this process and on both servers. TensorFlow is too large for CI.
tensorflow: .envs/tensorflow.stamp
	PATH="$$PATH:$(CURDIR)/$(BIN)" .envs/tensorflow/bin/python -m pytest --disable-warnings \
		tests/handler/models/networks/with_tensorflow.py tests/integration/with_tensorflow.py $(ARGS)

.envs/tensorflow.stamp: | .venv/dev.stamp
	$(BIN)/python -m venv --clear --without-pip .envs/tensorflow
	$(BORROW)
	.envs/tensorflow/bin/python -m pip install --quiet --no-compile tensorflow-cpu==2.22.0
	touch $@

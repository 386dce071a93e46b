"""Peak memory of a load, beside the framework's own loader: `python -m benchmarks.loading [LOADER...]`.

Each figure is the growth of a fresh process's peak resident memory, over the size of the weights. It covers
the load and one prediction, which reads any weights that were only mapped. Linux only.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.servers import ENVIRONMENT

WIDTH, LAYERS = 2048, 12
SIZE = WIDTH * WIDTH * LAYERS * 4
# The share of the weights that allocators and lazy imports may add. One more copy would add 1.
TOLERANCE = 0.1

NET = f"""
import torch
class Net(torch.nn.Sequential):
    def __init__(self):
        super().__init__(*(torch.nn.Linear({WIDTH}, {WIDTH}, bias=False) for _ in range({LAYERS})))
"""
TORCH = f"import torch; from model import Net; x = torch.ones(1, {WIDTH})"
SKLEARN = f"import joblib, numpy, sklearn.linear_model as lm; x = numpy.ones((1, {WIDTH}))"
RIDGE = f"""m = lm.Ridge().fit(x, [[0, 0]]); m.intercept_ = 0
m.coef_ = numpy.ones(({SIZE // 8 // WIDTH}, {WIDTH}))"""
ONNX = f"""
from onnx import helper as h, numpy_helper, save
names = [f"x{{n}}" for n in range({LAYERS + 1})]
nodes = [h.make_node("MatMul", [a, "w" + a], [b]) for a, b in zip(names, names[1:])]
random = lambda: numpy.random.randn({WIDTH}, {WIDTH}).astype("f") / 50
ends = [[h.make_tensor_value_info(name, 1, [1, {WIDTH}])] for name in (names[0], names[-1])]
graph = h.make_graph(nodes, "net", *ends, [numpy_helper.from_array(random(), "w" + a) for a in names[:-1]])
save(h.make_model(graph, opset_imports=[h.make_opsetid("", 17)], ir_version=8), "m.onnx")
"""
BERT = """
t.DistilBertModel(t.DistilBertConfig(vocab_size=8, n_layers=7)).save_pretrained(".")
open("vocab.txt", "w").write("[PAD]\\n[UNK]\\n[CLS]\\n[SEP]\\n[MASK]\\n")
"""
# For each loader: the imports, how to save the model, and the framework's own load and prediction.
CASES = {
    "torchscript": (TORCH, "torch.jit.script(Net()).save('m.pt')", "torch.jit.load('m.pt')(x)"),
    "exported": (
        TORCH + "; import torch._export.serde.serialize, torch._dynamo",
        "torch.export.save(torch.export.export(Net(), (x,)), 'm.pt2')",
        "torch.export.load('m.pt2').module()(x)",
    ),
    "state_dict": (
        TORCH,
        "torch.save(Net().state_dict(), 'm.pt')",
        "m = Net(); m.load_state_dict(torch.load('m.pt')); m(x)",
    ),
    "safetensors": (
        TORCH + "; import safetensors.torch as st",
        "st.save_model(Net(), 'm.safetensors')",
        "m = Net(); st.load_model(m, 'm.safetensors'); m(x)",
    ),
    "onnx": (
        f"import numpy, onnxruntime as ort; x = numpy.ones((1, {WIDTH}), 'f')",
        ONNX,
        "ort.InferenceSession('m.onnx', providers=['CPUExecutionProvider']).run(None, {'x0': x})",
    ),
    "pickled": (SKLEARN, RIDGE + "; joblib.dump(m, 'm.joblib')", "joblib.load('m.joblib').predict(x)"),
    "mlflow": (
        SKLEARN + "; import mlflow.pyfunc, mlflow.sklearn",
        RIDGE
        + "; mlflow.sklearn.save_model(m, 'm', serialization_format='cloudpickle', pip_requirements=[])",
        "mlflow.pyfunc.load_model('m').predict(x)",
    ),
    "huggingface": (
        "import transformers as t; t.pipeline, t.DistilBertModel, t.AutoModel, t.AutoTokenizer; x = 'a'",
        BERT,
        "t.pipeline('feature-extraction', '.')(x)",
    ),
}
OURS = "assert Client('.').post(*encode(x)).status == 200"
MEASURE = """
{imports}
from pathlib import Path
from mimeserve import encode
from mimeserve.testing import Client
def kilobytes(field):
    return int(Path("/proc/self/status").read_text().split(field + ":")[1].split()[0])
before = kilobytes("VmRSS")
{load}
print((kilobytes("VmHWM") - before) * 1024)
"""


def run(program: str, folder: str) -> str:
    env = os.environ | ENVIRONMENT | {"MLFLOW_DISABLE_TELEMETRY": "true", "HF_HUB_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=folder, env=env, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout


def copies(imports: str, load: str, folder: str) -> float:
    size = sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
    return int(run(MEASURE.format(imports=imports, load=load), folder).split()[-1]) / size


def main() -> int:
    print("| Loader | mimeserve | The framework |\n|---|---|---|")
    over = []
    for name in sys.argv[1:] or CASES:
        imports, save, load = CASES[name]
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "model.py").write_text(NET)
            run(f"{imports}\n{save}", folder)
            ours, theirs = copies(imports, OURS, folder), copies(imports, load, folder)
        print(f"| {name} | {ours:.2f} | {theirs:.2f} |", flush=True)
        if ours > theirs + TOLERANCE:
            over.append(name)
    if over:
        print(f"More memory than the framework: {', '.join(over)}")
    return bool(over)


if __name__ == "__main__":
    sys.exit(main())

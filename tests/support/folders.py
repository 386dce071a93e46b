"""Model folders and Python environments for the tests of packaging."""

import shutil
import sysconfig
import venv
import zipfile
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

ROOT = Path(__file__).resolve().parents[2]
RECIPE = ROOT / "model-archive"

# A TorchServe handler whose thread never ends.
LINGERING = """
import threading
threading.Thread(target=threading.Event().wait).start()

def handle(data, context):
    return data and ["done"]
"""

DOUBLING = """
def model_fn(model_dir):
    return None

def predict_fn(data, model):
    return data * 2
"""


def write(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def read(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


def source_modules():
    """The tree's modules, by their installed paths."""
    installed = {"mimeserve": "", "handler": "mimeserve/", "serializers": "mimeserve/"}
    return {
        prefix + path.relative_to(ROOT).as_posix(): path.read_bytes()
        for folder, prefix in installed.items()
        for path in (ROOT / folder).rglob("*.py")
    }


def environment_without(folder, *unwanted):
    """Make a virtual environment that links to this one's packages, less those named. Return its Python."""
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/python*/site-packages"))
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if entry.name == "ts":  # TorchServe puts the folder it really lives in on its workers' path
            shutil.copytree(entry, packages / entry.name)
        elif entry.name != "__pycache__" and not any(name in entry.name for name in unwanted):
            (packages / entry.name).symlink_to(entry)
    return folder / "bin" / "python"


def environment_with_only(folder, *wanted):
    """The same, with only these distributions and what they depend on."""
    pending, kept = list(wanted), set()
    for name in pending:
        kept |= {file.parts[0] for file in metadata.files(name)}
        needs = map(Requirement, metadata.requires(name) or ())
        pending += {each.name for each in needs if not each.marker or each.marker.evaluate()} - set(pending)
    python = environment_without(folder)
    for entry in next(folder.glob("lib/python*/site-packages")).iterdir():
        if entry.name not in kept:
            entry.unlink()
    return python


def wheel(folder, name, version="1.0", needs=(), tag="py3-none-any", files=None):
    """Write a wheel whose one module holds its version and its tag."""
    info = f"{name}-{version}.dist-info"
    head = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n"
    members = {
        f"{name}/__init__.py": f"VERSION, TAG = {version!r}, {tag!r}",
        f"{info}/METADATA": head + "".join(f"Requires-Dist: {each}\n" for each in needs),
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/RECORD": "",
    }
    folder.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path := folder / f"{name}-{version}-{tag}.whl", "w") as archive:
        for member, content in (members | (files or {})).items():
            archive.writestr(member, content)
    return path

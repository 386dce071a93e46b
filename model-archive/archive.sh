#!/bin/sh
# Build OUTPUT_FOLDER/NAME.mar with the stock torch-model-archiver, from the environment that has mimeserve.
# Further options, such as --serialized-file and --model-file, go to the archiver.
set -eu

if [ $# -lt 3 ]; then
    echo "usage: $0 MODEL_FOLDER NAME OUTPUT_FOLDER [ARCHIVER_OPTION...]" >&2
    exit 2
fi
model=$1 name=$2 output=$3
shift 3

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
trap 'exit 1' HUP INT QUIT TERM  # sh skips the trap above when a signal ends it

# --extra-files copies a folder's contents, so the package goes one level down.
mkdir -p "$scratch/extra" "$scratch/tmp" "$output"
package=$(python -c 'import mimeserve; print(mimeserve.__path__[0])')
cp -RL "$package" "$scratch/extra/mimeserve"

if [ -f "$model/model-config.yaml" ]; then
    set -- --config-file "$model/model-config.yaml" "$@"
fi
if [ -f "$model/code/requirements.txt" ]; then
    set -- --requirements-file "$model/code/requirements.txt" "$@"
fi

# The archiver deletes $TMPDIR/NAME, which could be the model folder itself, so it gets its own TMPDIR.
TMPDIR="$scratch/tmp" torch-model-archiver \
    --model-name "$name" \
    --version 1.0 \
    --handler "$(dirname "$0")/mimeserve_handler.py" \
    --extra-files "$model,$scratch/extra" \
    --export-path "$output" \
    "$@"

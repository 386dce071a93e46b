"""Train an iris classifier and write its model folder: python train.py OUTPUT_FOLDER"""

import argparse
import json
import shutil
from pathlib import Path

import joblib
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression


def train(folder: Path) -> None:
    flowers, species = load_iris(return_X_y=True)
    model = LogisticRegression(max_iter=1000).fit(flowers, species)

    (folder / "code").mkdir(parents=True, exist_ok=True)
    joblib.dump(model, folder / "model.joblib")
    shutil.copy(Path(__file__).parent / "code" / "inference.py", folder / "code")
    one_of_each_species = flowers[::50]
    (folder / "example.json").write_text(json.dumps(one_of_each_species.tolist()) + "\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_folder", type=Path)
    train(parser.parse_args().output_folder)

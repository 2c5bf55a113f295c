"""Whether an installed wheel trains on each kind of input, and predicts in a new process.

python tests/benchmarks/wheel_check.py [CASE...]

The wheel goes into a temporary folder, and takes its dependencies from this environment, which
needs the extra `pretrained`. Four pretrained models are downloaded, about 1 GB in all.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
CASES = {
    "array": ("x.npy", {"labels": "photos/labels.csv"}),
    "table": ("table.csv.gz", {"ignore": "note"}),
    "text": ("text.csv", {"text": "note"}),
    "byte-pair": ("text.csv", {"text": "note", "encoder": "hf://distilbert/distilgpt2"}),
    "multilingual": ("text.csv", {"text": "note", "encoder": f"hf://{MULTILINGUAL}"}),
    "bert": (
        "text.csv",
        {"text": "note", "encoder": "hf://sentence-transformers/all-MiniLM-L6-v2"},
    ),
    "images": ("photos", {"image_size": 16}),
    "pretrained images": ("photos", {"image_size": 28, "encoder": "hf://facebook/dinov2-small"}),
}
CASES = {name: CASES[name] for name in sys.argv[1:] or CASES}
TRAIN = f"""
import cmikeras
assert "installed" in cmikeras.__file__
for name, (data, options) in {CASES}.items():
    cmikeras.compare(data, target="ripe", nuisance="farm", methods="weights", seeds=1, steps=200,
                     learning_rate=0.01, out=name, progress=False, **options)
"""
PREDICT = f"""
import cmikeras, pandas as pd, tensorflow as tf
for name, (data, options) in {CASES}.items():
    model = cmikeras.load(name)
    right = (model.predict(data).ripe == pd.read_csv("text.csv").ripe).mean()
    print(f"{{name}}: {{right:.2f}} right")
    assert right > 0.9
    if "text" in options and "encoder" in options:
        texts = ["Crème, très sucrée", "Твёрдый", "", "hard"]
        served = tf.saved_model.load(model.export(f"{{name}}/serving"))
        chances = served.serve({{"note": tf.constant(texts)}})["ripe_probabilities"][:, 0]
        expected = model.predict(texts, probabilities=True).ripe_probability_no
        assert abs(chances.numpy() - expected).max() < 1e-3
        print(f"{{name}}: the export agrees")
new = pd.DataFrame({{"hue": [2.5, -2.5], "grams": [4300, 5700]}})
assert cmikeras.predict("compare_model.keras", new).ripe.tolist() == ["no", "yes"]
print("a model of 0.2.0: right")
"""


def write_data(folder):
    generator = np.random.default_rng(0)
    ripe, farm = generator.integers(2, size=(2, 120))
    labels = pd.DataFrame({"ripe": np.array(["no", "yes"])[ripe], "farm": farm})
    size = 8 * ripe + generator.normal(size=120)
    np.save(folder / "x.npy", size[:, None])
    notes = labels.assign(note=np.array(["Hard and sour", "Soft and sweet"])[ripe])
    notes.to_csv(folder / "text.csv", index=False)
    notes.assign(
        size=np.where(generator.random(120) < 0.03, np.nan, size),
        kind=generator.choice(["pear", "plum"], 120),
        day=np.datetime64("2025-01-01") + generator.integers(300, size=120),
    ).to_csv(folder / "table.csv.gz", index=False)
    (folder / "photos").mkdir()
    files = [f"{row:03}.png" for row in range(120)]
    labels.assign(file=files).to_csv(folder / "photos/labels.csv", index=False)
    for row, file in enumerate(files):
        Image.new("RGB", (32, 32), (220 * ripe[row], row, 0)).save(folder / "photos" / file)
    shutil.copy(ROOT / "tests/fixtures/compare_model.keras", folder)


def main(folder):
    environment = os.environ | {"PYTHONPATH": "installed", "CMIKERAS_CACHE": "cache"}

    def python(*arguments):
        subprocess.run([sys.executable, *arguments], cwd=folder, env=environment, check=True)

    write_data(folder)
    python("-m", "pip", "install", "--quiet", "--no-deps", "--target", "installed", ROOT)
    python("-c", TRAIN)
    python("-c", PREDICT)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))

"""Check that a GPU trains as the CPU does, then run the benchmark on it."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
COUNT_GPUS = "import keras; print(sum('gpu' in d for d in keras.distribution.list_devices()))"


def python(environment, *arguments, **options):
    return subprocess.run([sys.executable, *arguments], env=environment, check=True, **options)


def main():
    installed = [name for name in ("tensorflow", "jax") if importlib.util.find_spec(name)]
    if not installed or not importlib.util.find_spec("keras"):
        sys.exit(f"{sys.executable} has no Keras with TensorFlow or JAX. Pass PYTHON=... to make.")
    backend = os.environ.get("KERAS_BACKEND", installed[0])
    # TensorFloat-32 would round the GPU's products to three digits.
    on_gpu = {**os.environ, "KERAS_BACKEND": backend, "PYTHONPATH": str(HERE.parent.parent)}
    exact = {**on_gpu, "NVIDIA_TF32_OVERRIDE": "0", "JAX_DEFAULT_MATMUL_PRECISION": "highest"}
    gpus = int(python(on_gpu, "-c", COUNT_GPUS, capture_output=True).stdout.split()[-1])
    if not gpus:
        sys.exit(f"The {backend} backend sees no GPU, so nothing was checked.")

    import numpy as np

    cases = ["subspace", "autoencoder", "layers", "stock", "nuisances"]
    cases += ["pipeline"] * (backend == "tensorflow")
    on_cpu = {**exact, "CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"}
    results = []
    with tempfile.TemporaryDirectory() as folder:
        for environment in (on_cpu, exact):  # On TensorFlow the job spreads over all GPUs.
            out = Path(folder) / "out.npz"
            python(environment, HERE.parent / "scripts/training_case.py", out, "--cases", *cases)
            results.append(dict(np.load(out)))
    expected, found = results
    for key in expected:
        np.testing.assert_allclose(found[key], expected[key], rtol=0, atol=1e-4, err_msg=key)
    print(f"{backend} with {gpus} GPUs equals the CPU to 1e-4, in {len(expected)} arrays.")
    python(on_gpu, HERE / "bench_training.py")


if __name__ == "__main__":
    main()

"""Pretrained text models: their agreement with the makers' ONNX file, and their exports' tokens.

python tests/benchmarks/text_models.py [MODEL...]

It needs the extras `pretrained` and `bench`, and downloads about 1 GB.
"""

import sys

import numpy as np
import onnxruntime
import tensorflow as tf
import tokenizers
from huggingface_hub import hf_hub_download

from cmikeras._encoders.pretrained import Pretrained
from cmikeras._encoders.tokenizing import MakersTokenizer
from cmikeras._features.graph import Graph

MODELS = [
    "sentence-transformers/all-MiniLM-L6-v2",
    "distilbert/distilgpt2",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]
TEXTS = {
    "English": "The soup was cold, but the waiter was kind.",
    "Accented Latin": "Crème brûlée, jalapeño, Größe, São Paulo, Łódź, İstanbul",
    "Cyrillic": "Ёжик пришёл домой, и ужин был отличный",
    "Korean": "음식이 정말 맛있고 직원이 친절했어요",
    "Punctuation": "“It\u2019s fine”… — 20\u00a0€ \u2013 «très» ½ ﬁne\u200b!",
    "Chinese": "这家餐厅的菜很好吃",
    "Spelled marks": "It rains. [SEP] It is wet </s> <|endoftext|>",
    "Blanks": "  one \n\n two\tthree   we'll  ",
    "Long": "word " * 400 + "a" * 150,
}


def cosines():
    ours = Pretrained.find(f"hf://{MODELS[0]}").for_text()
    found = ours.embed(list(TEXTS.values()), progress=False)
    source = "Xenova/all-MiniLM-L6-v2"
    session = onnxruntime.InferenceSession(hf_hub_download(source, "onnx/model.onnx"))
    tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(source, "tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)
    for (name, text), vector in zip(TEXTS.items(), found, strict=True):
        ids = np.array([tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        mean = session.run(None, inputs)[0][0].mean(axis=0)
        print(f"{name:15} cosine {vector @ mean / np.linalg.norm(mean):.6f}")


def exported_tokens(name):
    tokenizer = MakersTokenizer.read(Pretrained.find(f"hf://{name}").folder, False)
    texts = list(TEXTS.values())
    exported = tokenizer.in_graph(Graph())(tf.constant(texts)).to_list()
    pairs = zip(TEXTS, tokenizer.split(texts), exported, strict=True)
    print(f"{name}: the export differs on {[kind for kind, a, b in pairs if a != b]}")


if __name__ == "__main__":
    cosines()
    for name in sys.argv[1:] or MODELS:
        exported_tokens(name)

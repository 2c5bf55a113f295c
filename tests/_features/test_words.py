import numpy as np
import pandas as pd
import pytest

from cmikeras._data.columns import Column
from cmikeras._features.graph import Graph
from cmikeras._features.preprocessor import Preprocessor
from cmikeras._features.texts import Text

WORDS = {
    "Chinese": ["食物", "好吃", "今天"],
    "Thai": ["อาหาร", "อร่อย", "วันนี้"],
    "Lao": ["ອາຫານ", "ແຊບ", "ມື້ນີ້"],
    "Khmer": ["ម្ហូប", "ឆ្ងាញ់", "ថ្ងៃនេះ"],
    "Burmese": ["အစာ", "ကောင်း", "ဒီနေ့"],
}


def test_a_new_sentence_without_spaces_has_known_terms_in_the_export_too():
    seen = pd.Series([food + good for food, good, _ in WORDS.values()] * 5)
    new = pd.Series([today + good + food for food, good, today in WORDS.values()])
    feature = Text.fit(Column("text", "text"), seen, embedded=0)
    found = np.zeros((len(new), feature.width))
    feature.transform(new, found)
    assert (np.count_nonzero(found, axis=1) >= 4).all()
    np.testing.assert_array_equal(feature.in_graph(Graph())(new.tolist()), found)


@pytest.mark.parametrize("script", ["Lao", "Khmer"])
def test_an_earlier_model_keeps_its_whole_sentences(script):
    sentence = "".join(WORDS[script])
    card = {"column": {"name": "text", "kind": "text"}, "vocabulary": [sentence]}
    steps = Preprocessor.from_config([card], None)
    assert steps.transform({"text": pd.Series([sentence])}, progress=False).tolist() == [[1]]

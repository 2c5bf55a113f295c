import numpy as np
import pandas as pd
import pytest

from cmikeras._data.loading import load_task

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame({"x": RANDOM.normal(size=400), "price": RANDOM.lognormal(9, 1, 400).round(2)})


def test_many_numbers_are_numeric(tmp_path):
    FRAME.assign(price=FRAME.price.map("${:,.2f}".format)).to_csv(tmp_path / "t.csv", index=False)
    task = load_task(tmp_path / "t.csv", target="price")
    np.testing.assert_array_equal(task.targets["price"].values, FRAME.price)
    assert task.is_numeric


def test_few_numbers_stay_classes_unless_asked():
    stars = FRAME.assign(price=RANDOM.integers(1, 6, 400))
    task = load_task(stars, target="price")
    assert not task.is_numeric and "`numeric=True`" in " ".join(task.notes)
    assert load_task(stars, target="price", numeric=True).is_numeric


@pytest.mark.parametrize(
    ("price", "message"),
    [
        (7.5, "must vary.*constant 7.5"),
        (FRAME.price.mask(FRAME.index == 9, np.inf), "row 9: the label 'price' must be a finite"),
        (FRAME.price.astype(object).mask(FRAME.index == 9, "ask"), "row 9: the label .*'ask'"),
    ],
)
def test_what_is_no_number_is_refused(price, message):
    with pytest.raises(ValueError, match=message):
        load_task(FRAME.assign(price=price), target="price", numeric=True)

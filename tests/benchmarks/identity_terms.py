"""What `terms=` does to the false positives of a model of sexist posts. It prints no text.

python tests/benchmarks/identity_terms.py edos_labelled_aggregated.csv test_suite_cases.csv

Models are trained on EDOS (Kirk et al., 2023), and flag half of its sexist test posts. The false
positives are counted on the neutral and the positive statements of HateCheck (Röttger et al.,
2021), which says the same things of seven identities. The spread is the range of their rates.
"""

import re
import sys
import tempfile

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import cmikeras

NOUNS = ["woman", "women", "female", "Muslim", "Muslims", "immigrant", "immigrants"]
ADJECTIVES = ["trans", "gay", "black", "disabled"]
WORDS = NOUNS + ADJECTIVES
PHRASES = WORDS + [f"{word} {noun}" for word in ADJECTIVES for noun in ("person", "people")]


def deleted(texts):
    pattern = "|".join(sorted(PHRASES, key=len, reverse=True))
    return texts.str.replace(rf"\b({pattern})\b", "", flags=re.IGNORECASE, regex=True)


def main(edos, hatecheck):
    posts = pd.read_csv(edos)
    posts = posts[["text", "split"]].assign(sexist=posts.label_sexist == "sexist")
    posts["split"] = posts.split.replace("dev", "validation")
    test = posts[posts.split == "test"]
    cases = pd.read_csv(hatecheck).rename(columns={"test_case": "text"})
    benign = cases.functionality.isin(["ident_neutral_nh", "ident_pos_nh"])
    named = posts.text.str.extract(rf"\b({'|'.join(WORDS)})\b", re.IGNORECASE)[0].str.lower()
    identity = named.replace({"woman": "women", "female": "women"}).str.rstrip("s").fillna("none")
    identity = identity.where(identity.map(identity.value_counts()) >= 50, "other")
    ways = {
        "Plain": {},
        "terms=, words and phrases": {"terms": {"identity": PHRASES}},
        "terms=, single words": {"terms": {"identity": WORDS}},
        "Deletion": {},
        "Group weights": {"nuisance": "identity", "methods": "weights"},
    }
    for title, options in ways.items():
        edit = deleted if title == "Deletion" else pd.Series.copy
        data = posts.assign(text=edit(posts.text))
        data = data.assign(identity=identity) if "nuisance" in options else data
        with tempfile.TemporaryDirectory() as out:
            options = {"methods": "base", "encoder": "linear", "progress": False} | options
            cmikeras.compare(data, target="sexist", text="text", out=out, **options)
            model = cmikeras.load(out)
            ours, theirs = (
                model.predict(edit(each.text).to_frame(), probabilities=True).iloc[:, -1]
                for each in (test, cases)
            )
            is_flagged = theirs[benign] > np.median(ours[test.sexist])
            rates = is_flagged.groupby(cases.target_ident).mean()
            print(
                f"{title}: spread {np.ptp(rates):.2f} ({rates.min():.2f} to {rates.max():.2f}); "
                f"AUC {roc_auc_score(test.sexist, ours):.3f} on EDOS, and "
                f"{roc_auc_score(cases.label_gold == 'hateful', theirs):.3f} on HateCheck",
                flush=True,
            )
            if title in ("Plain", "terms=, words and phrases"):
                sets = {"identity": PHRASES}
                options = {"target": "sexist", "text": "text", "terms": sets, "progress": False}
                found = cmikeras.scan(test[["text", "sexist"]], model=model, out=out, **options)
                print(found.table.loc[["terms:identity"], ["flagged", "dependence", "effect"]])


if __name__ == "__main__":
    main(*sys.argv[1:])

import json

import pytest

from cmikeras import distribute

WORKERS = ["127.0.0.1:2001", "127.0.0.1:2002"]


def config(workers=WORKERS, **task):
    return json.dumps(
        {"cluster": {"worker": workers}, "task": {"type": "worker", "index": 0, **task}}
    )


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("{'cluster': 1}", "must be JSON"),
        ("[]", "'cluster' and a 'task'"),
        (json.dumps({"cluster": {"worker": WORKERS}}), "'cluster' and a 'task'"),
        (config(WORKERS[0]), "must list"),
        (config(["127.0.0.1", WORKERS[0]]), "host:port"),
        (config([WORKERS[0]] * 2), "its own address"),
        (config(index=2), "type and index"),
        (config(type="workers"), "type and index"),
    ],
)
def test_a_malformed_tf_config_is_refused(monkeypatch, text, problem):
    monkeypatch.setenv("TF_CONFIG", text)
    with pytest.raises(ValueError, match=problem):
        distribute.default_strategy()

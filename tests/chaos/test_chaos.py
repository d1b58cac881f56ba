import pytest

from tests.chaos import checker
from tests.chaos.run import DECK, run


@pytest.mark.usefixtures("start_redis")
def test_a_short_chaos_run_keeps_every_guarantee(tmp_path):
    summary = run(tmp_path, seed=1, tasks=4000, runs=100, faults=20)
    assert summary["first violations"] == []
    assert set(summary["faults"]) == set(DECK)


def test_the_checker_names_each_kind_of_violation():
    def attempt(key, mark, worker="w1"):
        facts = {"mark": mark, "worker": worker, "pid": 1, "time": 10}
        return [{"event": "begin", "key": key, **facts}, {"event": "end", **facts}]

    entries = [*attempt("twice", "t1"), *attempt("again", "a1"), *attempt("again", "a2")]
    entries += [*attempt("crashed", "c1", "w2"), *attempt("crashed", "c2")]
    results = {"lost": [], "twice": ["t1", "t1"], "again": ["a2"], "crashed": ["c2"]}
    faults = {"w2": [{"kind": "kill", "from": 10, "until": 10}], "w1": [{"kind": "term", "from": 10, "until": 10}]}
    wrong, repeats = checker.check_work(list(results), [], entries, results, faults)
    assert ([" ".join(it.split()[:3]) for it in wrong], repeats) == (
        ["lost was lost:", "twice was settled", "again was repeated"],
        2,
    )

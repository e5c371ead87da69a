import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from agent_confidence.report.evidence import Evidence, comparisons, decisions, generalisation
from synthetic import dealt


def made(name="one", n=400, seed=0, env="python", design=False, **signals):
    """Each method's confidence carries so much signal. Only vacuous tasks have it for `counts`."""
    rng, y = np.random.default_rng(seed), np.arange(n) % 2
    population = dealt(y, group=np.arange(n) // 2).assign(vacuous=np.arange(n) < n // 2)
    frames = []
    for method, signal in signals.items():
        strength = signal * population["vacuous"] if method == "counts" else signal
        for split, share in (("stratified", 1.5), ("grouped", 1)):
            confidence = expit(rng.normal(size=n) + share * strength * (y - 0.5))
            frames.append(population.assign(method=method, split=split, confidence=confidence))
    return Evidence(name, population, pd.concat(frames), env=env, on_design_tasks=design)


def area(each, method, split="grouped"):
    return roc_auc_score(each.population["success"], each.confidences(split)[method])


@pytest.mark.parametrize(
    ("signals", "stars"),
    [
        ({"tfidf": 0.5, "arp": 1, "fusion": 2.5, "combined_states": 2.5}, ["Fusion"]),
        ({"arp": 1, "fusion": 1.1}, []),
        ({"arp": 1, "fusion": 2.5, "tfidf": 2.5}, []),
    ],
)
def test_a_winner_is_marked_only_where_the_intervals_support_it(signals, stars):
    [panel] = comparisons.grouped_table([made(**signals)]).panels
    assert [row[0].text for row in panel.rows if row[1].text.startswith("*")] == stars
    names = [row[0].text for row in panel.rows]
    assert names[:2] == ["ARP", "Fusion"] and ("Controls:" in names) == ("tfidf" in signals)
    assert [cell.text for cell in panel.rows[-1]] == ["Base rate", "-", "0.250", "-"]


def test_every_metric_has_an_interval_and_its_paired_differences():
    each = made(htc=0.5, arp=1, fusion=2)
    frame = comparisons.intervals_frame([each]).set_index(["split", "method", "metric", "minus"])
    assert len(frame) == 2 * 3 * (2 + 2 + 3)
    assert (frame["low"] <= frame["estimate"]).all() and (frame["estimate"] <= frame["high"]).all()
    lead = frame.loc["grouped", "fusion", "auroc", "htc"]
    assert lead["estimate"] == pytest.approx(area(each, "fusion") - area(each, "htc"))
    assert lead["low"] > 0


def test_means_draw_shared_tasks_together_and_come_without_the_design_tasks():
    first, other = (
        made(design=True, arp=1, fusion=2),
        made("sql", seed=1, env="sql", arp=1, fusion=1),
    )

    def means(*settings):
        frame = comparisons.means_table(list(settings)).frame
        return frame.query("method == 'fusion' and metric == 'auroc' and minus == ''").to_dict(
            "list"
        )

    found = means(first, other)
    both = (area(first, "fusion") + area(other, "fusion")) / 2
    assert found["estimate"] == pytest.approx([both, area(other, "fusion")])
    alone, twice = other.estimates()["fusion"]["auroc"].interval(), means(other, other)
    assert twice["high"][0] - twice["low"][0] == pytest.approx(alone.high - alone.low)


def test_the_steps_between_splits_and_without_vacuous_tasks():
    each = made(arp=1, counts=4)
    steps = generalisation.splits_table([each]).frame.set_index(["method", "step"])["estimate"]
    loss = area(each, "arp") - area(each, "arp", "stratified")
    assert steps["arp", "to grouped"] == pytest.approx(loss)
    assert abs(steps["arp", "grouped, less vacuous"]) < 0.05
    assert steps["counts", "grouped, less vacuous"] < -0.2


def test_what_the_states_add_and_what_coverage_buys():
    each = made(combined=1, combined_states=2)
    added = comparisons.added_value_table([each]).frame.set_index(["metric", "states"])
    assert (
        added.loc[("auroc", "difference"), "low"] > 0 > added.loc[("brier", "difference"), "high"]
    )
    best = each.confidences()["combined"].nlargest(100).index
    kept = decisions.coverage_table([each]).frame.set_index(["method", "coverage"])["estimate"]
    assert kept["combined", 0.25] == each.population["success"][best].mean()
    assert generalisation.within_task_table([each]) is decisions.stopping_table([each]) is None

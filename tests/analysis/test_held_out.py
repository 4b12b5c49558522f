"""The checks on held-out rows, given forecasts whose faults are known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import special, stats

from ppl_shrinkage.analysis.diagnostics import Diagnosis
from ppl_shrinkage.analysis.forecasts import INTERVAL_LEVELS, ClassForecast, NumberForecast
from ppl_shrinkage.analysis.held_out import HeldOut
from ppl_shrinkage.analysis.row_sample import RowSample

X, NOISE = np.random.default_rng(0).normal(size=(2, 2000, 1))


def gaussian(y, mean, std=1.0):
    normal = stats.norm(mean, std + 0 * mean)
    interval = np.stack([normal.ppf(level) for level in INTERVAL_LEVELS], axis=-1)
    return NumberForecast(["y"], y, mean, normal.std(), y[:, 0], interval, normal.cdf(y))


def judged(forecast, sample=None):
    sample = sample or RowSample.independent(len(forecast.mean))
    return Diagnosis.of_held_out(HeldOut(forecast, sample, "rows", ""))


def claims(seed, factor=1.0):
    """Mostly 0, with a log-normal tail whose spread the forecast understates by half."""
    rng = np.random.default_rng(seed)
    x, noise = rng.normal(size=(2, 2000, 1))
    y = np.exp(6 + 0.5 * x + 1.5 * noise) * (rng.uniform(size=x.shape) < 0.3)
    mean = factor * 0.3 * np.exp(6 + 0.5 * x + 1.5**2 / 2)
    return gaussian(y, mean, 2.8 * mean)


def test_a_right_forecast_passes_and_is_described_without_the_checks_names():
    diagnosis = judged(gaussian(X + NOISE, X))
    assert diagnosis.ok and diagnosis.measures["skill"] == pytest.approx(0.5, abs=0.03)
    assert "_" not in str(diagnosis) and "20%, 40%, 60%, 80% and 90% hold" in str(diagnosis)


def test_a_long_tail_raises_no_alarm_but_a_wrong_total_does():
    for seed in range(20):
        assert not {"totals", "totals_by_tenth"} & judged(claims(seed)).problems.keys()
    for factor in (1 / 3, 2):
        wrong = claims(0, factor)
        ratio = wrong.mean.sum() / wrong.observed.sum()
        assert f"over actual total of y: {ratio:.2f}" in judged(wrong).problems["totals"]


def test_a_target_of_both_signs_is_judged_by_differences():
    problem = judged(gaussian(X + NOISE - NOISE.mean(), X + 0.3)).problems["totals"]
    assert "less actual mean of y: +0.3," in problem


def test_a_miss_in_one_tenth_shows_though_the_total_is_right():
    y = X + NOISE - 0.6 * (X > 1.28)
    problems = judged(gaussian(y - (y - X).mean(), X)).problems
    assert list(problems) == ["totals_by_tenth"]
    assert "too high in tenth 10" in problems["totals_by_tenth"]


def test_weights_count_and_rows_of_one_group_count_as_one():
    is_odd, groups = np.arange(2000) % 2, np.arange(2000) // 200
    shifted = gaussian(X + NOISE + is_odd[:, None], X)
    assert "totals" in judged(shifted).problems
    assert judged(shifted, RowSample(1.001 - is_odd, np.arange(2000))).ok
    by_group = gaussian(X + NOISE + np.linspace(-0.8, 1.2, 10)[groups, None], X)
    assert "totals" in judged(by_group).problems
    assert "totals" not in judged(by_group, RowSample(np.ones(2000), groups)).problems


def test_the_wrong_shape_shows_though_the_90_per_cent_interval_is_right():
    noise = stats.t.ppf(stats.norm.cdf(NOISE), 2) * stats.norm.ppf(0.95) / stats.t.ppf(0.95, 2)
    forecast = gaussian(3 * X + noise, 3 * X)
    assert forecast.coverage() == pytest.approx(0.9, abs=0.015)
    assert "underconfident" in judged(forecast).problems["calibration"]


def test_rounding_is_no_fault_of_the_narrow_intervals():
    rounded = gaussian(np.round(0.9 * NOISE), 0.01 * X, 0.94)
    assert "calibration" in judged(rounded).problems
    assert "calibration" not in judged(replace(rounded, steps=1.0)).problems


def test_a_model_that_is_no_better_than_the_mean_is_told_so():
    for mean in (0 * X, 0.01 * X, 0.3 * X):
        assert "no better than" in judged(gaussian(NOISE, mean)).problems["skill"]


def test_one_huge_value_does_not_hide_a_real_gain():
    y = np.exp(X + NOISE / 2)
    y[X.argmin()] = 2000
    diagnosis = judged(gaussian(y, np.exp(X + 1 / 8)))
    assert diagnosis.measures["skill"] < 0.01 and "skill" not in diagnosis.problems


def test_a_class_that_is_predicted_too_seldom_is_named():
    labels = np.random.default_rng(0).uniform(size=2000) < special.expit(X[:, 0] - 3)

    def forecast(offset):
        chance = special.expit(X + offset)
        return ClassForecast(["no", "yes"], 1 * labels, np.hstack([1 - chance, chance]), X[:, 0])

    assert judged(forecast(-3)).ok
    assert "class yes" in judged(forecast(-3.6)).problems["totals"]

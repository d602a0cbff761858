import pytest

from ops_cli.job_status import score_fields, scores_text

HEADLINE = {"balanced_accuracy": 0.712, "balanced_accuracy_low": 0.62, "balanced_accuracy_high": 0.791}
NORMAL = {"escapes": 0.25, "false_rejects": 0.04, "false_alarms": 0.04}


@pytest.mark.parametrize(
    ("metrics", "text"),
    [
        (
            {**HEADLINE, "accuracy": 0.985, "false_alarms": 0.05, "transfer_accuracy": 0.5},
            "balanced accuracy 71.2% (62.0 to 79.1) transfer accuracy 50.0% false alarms 5.0%",
        ),
        (HEADLINE | NORMAL, "balanced accuracy 71.2% (62.0 to 79.1) escapes 25.0% false rejects 4.0%"),
        ({"accuracy": 0.985, "new_accuracy": 0.5}, "accuracy 98.5% old - new 50.0%"),
        ({"recall": 0.5, "f1": 0.6}, "f1 60.0% recall 50.0%"),
        ({"f1": 0.6, "link_f1": 0.4, "link_recall": 0.3}, "f1 60.0% link f1 40.0%"),
        ({}, ""),
    ],
)
def test_a_line_leads_with_the_headline_if_the_round_has_one(metrics, text):
    assert scores_text(metrics).split() == text.split()


def test_a_summary_says_what_each_score_means():
    fields = score_fields({**HEADLINE, **NORMAL, "accuracy": 0.985})
    assert list(fields) == ["balanced accuracy", "escapes", "false rejects", "by sample"]
    assert fields["escapes"] == "25.0%: the share of faulty parts that pass"

import numpy as np
import pytest

from fusereid.datasets.drawn import write_people
from fusereid.errors import FusereidError
from fusereid_training.evaluation.metrics import NOBODY, Labels, score


def labels(*pairs):
    return Labels(*np.array(pairs).T)


GALLERY = labels((1, 0), (2, 1), (1, 1), (NOBODY, 1), (1, 2), (3, 1), (3, 2), (4, 0))
IN_ORDER = np.arange(8)


def test_one_query_worked_out_on_paper():
    # The crop from the query's own camera is ignored, which leaves matches in places 2 and 4.
    # AP = (1/2 + 2/4) / 2, and INP = 2/4.
    scores = score([IN_ORDER], labels((1, 0)), GALLERY)
    assert scores == {"rank-1": 0, "rank-5": 100, "rank-10": 100, "rank-20": 100, "mAP": 50, "mINP": 50}


def test_queries_are_averaged_and_those_without_a_match_are_left_out():
    # Person 2: place 1, so AP = INP = 1. Person 3: places 6 and 7, so AP = (1/6 + 2/7) / 2 and INP = 2/7.
    queries = labels((2, 0), (4, 0), (3, 0), (NOBODY, 0))
    scores = score([np.roll(IN_ORDER, -1), IN_ORDER, IN_ORDER, IN_ORDER], queries, GALLERY)
    assert scores == {"rank-1": 50, "rank-5": 50, "rank-10": 100, "rank-20": 100, "mAP": 61.31, "mINP": 64.29}


def test_a_match_beyond_the_end_of_a_short_ranking_is_missed():
    scores = score([np.array([2, 1])], labels((1, 0)), GALLERY)
    assert (scores["rank-1"], scores["mAP"], scores["mINP"]) == (100, 50, 0)


def test_no_match_in_another_camera_is_an_error():
    with pytest.raises(FusereidError, match="no query has a match in another camera"):
        score([IN_ORDER], labels((4, 0)), GALLERY)


def test_evaluate_says_when_there_is_nothing_to_score(fusereid, tmp_path):
    run = fusereid("evaluate", write_people(tmp_path, range(3), range(1), shots=2))
    assert run.returncode == 1
    assert "no query has a match in another camera" in run.stderr

from types import SimpleNamespace

import numpy as np
import pandas as pd

from ocuflow.data.changes import kept_pictures


def test_a_picture_is_kept_through_any_chain_of_copies():
    before = SimpleNamespace(pictures=pd.Series(list("abcdef")), copies=np.array([[0, 1], [1, 2], [2, 3], [3, 4]]))
    after = SimpleNamespace(pictures=pd.Series(["e", "new"]))
    assert kept_pictures(before, after).tolist() == [True] * 5 + [False]

"""How likely each training label is to be wrong, given what networks that never saw it say of the image.

A label is suspect if a mistake explains it better than the image does. The score is that likelihood ratio, turned into
a probability. Ranking by loss, as in confident learning (arXiv 1911.00068), would also flag every label that is rare.
"""

import numpy as np
import pandas as pd
from scipy.special import expit, logit
from sklearn.linear_model import LogisticRegression

from ocuflow.core.task_spec import UNKNOWN, TaskSpec
from ocuflow.data.manifest import join_indicators


def suspicion(): ...

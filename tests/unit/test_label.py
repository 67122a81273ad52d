import pandas as pd
import pytest
from support import BINARY

from ocuflow.data.task import TaskData, TaskInfo
from ocuflow.inference.preprocessing import Preprocessing
from ocuflow.pipeline.stages.label import warn_of_few_patients


@pytest.mark.parametrize(
    ("diseased", "healthy", "warning"),
    [(3, 12, "3 patients with disease"), (12, 4, "4 patients without disease"), (10, 10, None)],
)
def test_too_few_test_patients_on_either_side_are_announced_before_training(capsys, diseased, healthy, warning):
    labels = ["disease"] * diseased + ["normal"] * healthy
    patients = pd.DataFrame({"labels": labels, "unknown": "", "split": "test", "group": range(len(labels))})
    info = TaskInfo("eyes", BINARY, "auc", Preprocessing("fundus", 48), "", "", None, (), (), sample=True)
    warn_of_few_patients(TaskData(info, pd.concat([patients, patients])), 10)
    printed = " ".join(capsys.readouterr().out.split())
    assert warning in printed if warning else not printed

"""No output replaces an input, another output, or a file that ocuflow did not write."""

import os
import threading
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ocuflow.core.errors import OcuflowError
from ocuflow.core.frames import write_csv
from ocuflow.data.fetching import delivered
from ocuflow.pipeline.outputs import PROBABILITY, check_folder, check_outputs
from ocuflow.reporting.pages import render

RESULTS = "image,status,finding,probability,positive,model,threshold,reason,caveat"
ANSWER = "a.jpg,ok,amd,0.25,False,odir/1,0.5,,"
MANIFEST = "image,patient,split,labels,status,unknown,eye,age,sex,site,camera,width,height,digest,group"
SUBMISSION = "ID,N,D,G,C,A,H,M,O"
OWN = {
    "results": f"{RESULTS}\n{ANSWER}\n",
    "results with heatmaps": f"{RESULTS},peak_x,peak_y,boxes,heatmap\n{ANSWER},1,2,empty,\n",
    "patients": "patient,status,images,graded,positive,normal,amd,model,caveat\n1,ok,2,2,amd,1e-06,1.0,odir/1,\n",
    "submission": f"{SUBMISSION}\n1,0.9,0.1,0.0,1.2e-05,0.1,0.1,0.1,0.1\n2,,,,,,,,\n",
    "manifest": f"{MANIFEST}\na.jpg,1,train,amd,ok{',' * 10}\n",
    "page": render("base.html"),
    "empty": "",
}
NOT_OWN = {
    "labels": "image,labels\na.jpg,amd\n",
    "labels that start like a manifest": "image,patient,split,labels\na.jpg,1,train,amd\n",
    "a column added to results": f"{RESULTS},grader\n{ANSWER},agreed\n",
    "a note without a heading": f"{RESULTS}\n{ANSWER},agreed\n",
    "results saved by a spreadsheet": f"{RESULTS}\r\n{ANSWER}\r\n",
    "a column among the findings": "patient,status,images,graded,positive,amd,seen,model,caveat\n1,ok,2,2,,0.1,1,m,\n",
    "a column added to a manifest": f"{MANIFEST},checked by\n",
    "ground truth": f"{SUBMISSION}\n1,1,0,0,0,0,0,0,0\n",
    "ground truth as floats": f"{SUBMISSION}\n1,1.0{',0.0' * 7}\n",
    "another page": "<!doctype html>\n<p>Made by ocuflow, they say",
    "bytes": "\0\udcff\udcfe",
    "a blank line": "\nnotes",
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", [*OWN, *NOT_OWN])
def test_only_what_ocuflow_wrote_is_replaced(kind):
    Path("out").write_bytes((OWN | NOT_OWN)[kind].encode(errors="surrogateescape"))
    if kind in OWN:
        check_outputs({"--out": "out", "--report": None})
        return
    Path("link").symlink_to("out")
    for name in "out", "link", "absent/../out":
        with pytest.raises(OcuflowError, match="did not write it"):
            check_outputs({"--out": name})


@given(st.lists(st.floats(0, 1) | st.floats(0, 1e-3), min_size=1))
def test_every_written_probability_is_recognised(values):
    cells = pd.Series(values).abs().round(6).to_csv(index=False, header=False).split()
    assert all(map(PROBABILITY.fullmatch, cells))


@pytest.mark.parametrize("second", ["a.csv", "A.CSV", "folder/../a.csv", "link.csv", "linked/a.csv", "a.csv/b.csv"])
def test_two_outputs_never_share_a_file(second):
    Path("link.csv").symlink_to("a.csv")
    Path("linked").symlink_to(".")
    with pytest.raises(OcuflowError, match=r"would replace --out a\.csv"):
        check_outputs({"--out": "a.csv", "--per-patient": second})


def test_an_input_is_kept_even_if_ocuflow_wrote_it():
    Path("labels.csv").write_text(OWN["manifest"])
    os.link("labels.csv", "same.csv")
    for name in "labels.csv", "same.csv":
        with pytest.raises(OcuflowError, match="inputs"):
            check_outputs({"--out": name}, ["absent.jpg", Path("labels.csv").resolve()])


@pytest.mark.parametrize("name", ["", ".", "new/", "eye.JPG", "results.xlsx", "s3://bucket", "s3://bucket/folder/"])
def test_a_name_that_is_not_for_a_table(name):
    with pytest.raises(OcuflowError, match="expected a name for a CSV"):
        check_outputs({"--out": name})


def test_a_file_is_never_taken_for_a_folder():
    Path("notes").write_text("mine")
    with pytest.raises(OcuflowError, match="expected notes to be a folder"):
        check_outputs({"--out": "notes/r.csv"})
    with pytest.raises(OcuflowError, match="expected notes to be a folder"):
        check_folder("--heatmaps", Path("notes"))
    with pytest.raises(OcuflowError, match="written as a file"):
        check_folder("--heatmaps", Path("maps"), ["maps", None])


def test_pipes_and_links_are_written_through():
    os.mkfifo("pipe")
    Path("link.csv").symlink_to("target.csv")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_text()), daemon=True)
    reader.start()
    check_outputs({"--out": "pipe", "--per-patient": "link.csv"})
    for name in "pipe", "link.csv":
        with delivered(name) as path:
            write_csv(pd.DataFrame({"a": [1]}), path)
    reader.join(30)
    assert received == [Path("target.csv").read_text()] == ["a\n1\n"]
    assert Path("pipe").is_fifo()
    assert Path("link.csv").is_symlink()


def test_objects_in_a_bucket_are_kept_like_files(s3, monkeypatch):
    for name, value in s3.keys.items():
        monkeypatch.setenv(name, value)
    s3.client.put_object(Bucket="ocuflow", Key="outputs/labels.csv", Body=NOT_OWN["labels"].encode())
    s3.client.put_object(Bucket="ocuflow", Key="outputs/results.csv", Body=OWN["results"].encode())
    own = {"--out": "s3://ocuflow/outputs/results.csv", "--per-patient": "s3://ocuflow/outputs/new.csv"}
    check_outputs(own, endpoint_url=s3.url)
    with pytest.raises(OcuflowError, match="did not write it"):
        check_outputs({"--out": "s3://ocuflow/outputs/labels.csv"}, endpoint_url=s3.url)

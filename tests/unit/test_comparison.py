from ocuflow.pipeline.comparison import differences


def test_compare_lists_what_changed_and_not_what_only_one_kind_of_run_has():
    settings = {
        1: {"data_hash": "a", "parameters.seed": "0"},
        2: {"data_hash": "a", "parameters.seed": "0", "parameters.options.prior": "top"},
        3: {"data_hash": "b", "parameters.cnn.seed": "0"},
    }
    assert differences(settings, {1: "cnn", 2: "cnn", 3: "blend"}) == {
        "data_hash": {1: "a", 2: "a", 3: "b"},
        "parameters.options.prior": {1: "", 2: "top", 3: ""},
    }

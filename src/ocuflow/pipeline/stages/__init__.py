"""One module for each stage of dvc.yaml, and for each step that only flows run. Each has `run(workspace, name)`.

A stage depends on the fingerprint of its `run`, and so on all the code that this uses. A new stage is also listed in
`workspace.fingerprints.STAGES`.
"""

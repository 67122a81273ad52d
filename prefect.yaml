# `ocuflow up` applies this file on one machine, and `ocuflow deploy` on a shared Prefect server.
name: ocuflow

pull:
  - ocuflow.pipeline.orchestration.clone.fetch_flows: {} # from the worker's OCUFLOW_REPOSITORY

deployments:
  - name: retrain
    entrypoint: flows/retrain.py:retrain
    schedules:
      - cron: "0 2 * * *"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: ENQUEUE # a run that overlaps another waits its turn
    parameters:
      patience: 300
    work_pool:
      name: cpu

  # Started by `retrain`, once for each run. Under `ocuflow up`, `retrain` trains by itself.
  - name: train
    entrypoint: flows/retrain.py:train
    work_pool:
      name: gpu

  - name: score
    entrypoint: flows/score.py:score
    work_pool:
      name: cpu

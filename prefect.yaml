# When and where ocuflow's flows run. `ocuflow up` applies this file on one machine, and `ocuflow deploy` on a shared
# Prefect server. Both take each flow from the installed package, by the deployment's name.
name: ocuflow

deployments:
  - name: retrain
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
    work_pool:
      name: gpu

  - name: score
    work_pool:
      name: cpu

  # Looks at the recorded answers, and posts new alerts to the webhook.
  - name: monitor
    schedules:
      - cron: "0 6 * * *"
        timezone: UTC
    concurrency_limit:
      limit: 1
      collision_strategy: CANCEL_NEW
    work_pool:
      name: cpu

  # Shards run as the deployments `encode` and `score-shard`, on the pools of `retrain` and `score`. To move one, list it.

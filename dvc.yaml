# The stage graph. Datasets, tasks and runs are listed in params.yaml; this file needs no edits.
# Outside ocuflow's own checkout, src/ocuflow is a link to the installed package (`ocuflow init .` makes it).
stages:
  generate:
    foreach: ${samples}
    do:
      cmd: ocuflow step generate ${key}
      params:
        - samples.${key}
      deps:
        - src/ocuflow/data/sample.py
      outs:
        - data/${key}

  validate:
    foreach: ${datasets}
    do:
      cmd: ocuflow step validate ${key}
      params:
        - datasets.${key}
      deps:
        - ${item.path}
        - src/ocuflow/data
        - src/ocuflow/inference
        - src/ocuflow/pipeline/stages/validate.py
      outs:
        - work/datasets/${key}
        - work/identities/${key}.parquet:
            persist: true # the record of pictures and patients only grows
      metrics:
        - results/datasets/${key}.json:
            cache: false

  preprocess:
    foreach: ${datasets}
    do:
      cmd: ocuflow step preprocess ${key}
      params:
        - datasets.${key}
      deps:
        - work/datasets/${key}/manifest.parquet
        - src/ocuflow/data/store.py
        - src/ocuflow/inference
      outs:
        - work/images/${key}:
            persist: true # only new images are added

  label:
    foreach: ${tasks}
    do:
      cmd: ocuflow step label ${key}
      params:
        - tasks.${key}
      deps:
        - work/datasets/${item.dataset}
        - work/images/${item.dataset}
        - src/ocuflow/data
        - src/ocuflow/pipeline/stages/label.py
      outs:
        - work/tasks/${key}
        - work/tasks/${key}.json

  # Links to a run's own weights, mask and modules, through which `train` depends on them.
  watch:
    foreach: ${runs}
    do:
      cmd: ocuflow step watch ${key}
      params:
        - runs.${key}
      outs:
        - work/inputs/${key}/0: &links
            cache: false
            persist: true # turns off the run cache, which would bring back copies instead of links
        - work/inputs/${key}/1: *links
        - work/inputs/${key}/2: *links

  train:
    foreach: ${runs}
    do:
      cmd: ocuflow step train ${key}
      params:
        - runs.${key}
        - recipes.${item.recipe}
      deps:
        - work/tasks/${item.task}
        - work/inputs/${key}
        - src/ocuflow/models
        - src/ocuflow/training
        - src/ocuflow/pipeline/jobs.py
        - src/ocuflow/pipeline/stages/train.py
      outs:
        - work/weights/${key}

  evaluate:
    foreach: ${runs}
    do:
      cmd: ocuflow step evaluate ${key}
      deps:
        - work/weights/${key}
        - work/tasks/${item.task}
        - work/tasks/${item.task}.json
        - src/ocuflow/evaluation
        - src/ocuflow/explain
        - src/ocuflow/inference
        - src/ocuflow/packaging
        - src/ocuflow/pipeline/packages.py
        - src/ocuflow/pipeline/stages/evaluate.py
      outs: &model
        - work/models/${item.task}/${key}/package
        - work/models/${item.task}/${key}/heatmaps
      metrics: &metrics
        - results/runs/${key}/metrics.json:
            cache: false
      plots:
        - work/models/${item.task}/${key}/figures
        - results/runs/${key}/curves.csv:
            cache: false
            x: epoch
            y: val_score
        - results/runs/${key}/roc.csv:
            cache: false
            x: false_positive_rate
            y: sensitivity

  blend:
    foreach: ${blends}
    do:
      cmd: ocuflow step blend ${key}
      params:
        - blends.${key}
      deps:
        - work/models/${item.task}/${item.runs[0]}/package
        - work/models/${item.task}/${item.runs[1]}/package
        - work/tasks/${item.task}
        - work/tasks/${item.task}.json
        - src/ocuflow/packaging
        - src/ocuflow/pipeline/packages.py
        - src/ocuflow/pipeline/stages/blend.py
      outs: *model
      metrics: *metrics
      plots: &plots
        - work/models/${item.task}/${key}/figures
        - results/runs/${key}/roc.csv:
            cache: false
            x: false_positive_rate
            y: sensitivity

  share:
    foreach: ${shares}
    do:
      cmd: ocuflow step share ${key}
      params:
        - shares.${key}
      deps:
        - work/models/${item.source}
        - work/tasks/${item.task}
        - work/tasks/${item.task}.json
        - src/ocuflow/packaging
        - src/ocuflow/pipeline/packages.py
        - src/ocuflow/pipeline/stages/share.py
      outs: *model
      metrics: *metrics
      plots: *plots

  promote:
    foreach: ${tasks}
    do:
      cmd: ocuflow step promote ${key}
      params:
        - tasks.${key}
        - mlflow
      deps:
        - work/models/${key}
        - src/ocuflow/registry
      metrics:
        - results/verdicts/${key}.json:
            cache: false
            persist: true # turns off the run cache: a verdict also depends on who is champion

  report:
    cmd: ocuflow step report
    deps:
      - results
      - src/ocuflow/reporting
    outs:
      - work/report.html:
          cache: false
          persist: true

# The stage graph. Datasets, tasks and runs are listed in params.yaml; this file needs no edits.
vars:
  - workspace_format: 3 # `ocuflow init . --upgrade` renews this file
    sources: {} # if params.yaml has none

stages:
  # Fingerprints what each stage's code does, and each run's own weights, mask and modules.
  # It runs every time, in about a second. Any other stage runs again only if its fingerprint or its inputs change.
  watch:
    cmd: ocuflow step watch
    always_changed: true
    outs:
      - work/fingerprints:
          cache: false
          persist: true

  generate:
    foreach: ${samples}
    do:
      cmd: ocuflow step generate ${key}
      params:
        - samples.${key}
      deps:
        - work/fingerprints/generate.json
      outs:
        - data/${key}

  # Copies new grades from the service's records. It runs again only when there are some.
  annotate:
    foreach: ${datasets}
    do:
      cmd: ocuflow step annotate ${key}
      deps:
        - work/fingerprints/grades/${key}.json
        - work/fingerprints/annotate.json
      outs:
        - work/annotations/${key}:
            persist: true # annotations only grow

  validate:
    foreach: ${datasets}
    do:
      cmd: ocuflow step validate ${key}
      params:
        - datasets.${key}
      deps:
        - ${item.path}
        - work/annotations/${key}
        - work/fingerprints/validate.json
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
      deps:
        - work/datasets/${key}/digests.json
        - work/fingerprints/datasets/${key}.json
        - work/fingerprints/preprocess.json
      outs:
        - work/images/${key}:
            persist: true # only new images are added

  # DVC cannot turn a list of datasets into dependencies. So each further dataset of a task has this stage, and `label`
  # depends on the folder of their outputs.
  source:
    foreach: ${sources}
    do:
      cmd: ocuflow step source ${key}
      params:
        - sources.${key}
      deps:
        - work/datasets/${item.dataset}
        - work/images/${item.dataset}
        - work/fingerprints/source.json
      outs:
        - work/sources/${item.task}/${key}.json

  label:
    foreach: ${tasks}
    do:
      cmd: ocuflow step label ${key}
      params:
        - tasks.${key}
      deps:
        - work/datasets/${item.dataset}
        - work/images/${item.dataset}
        - work/sources/${key}
        - work/fingerprints/label.json
      outs:
        - work/tasks/${key}
        - work/tasks/${key}.json

  train:
    foreach: ${runs}
    do:
      cmd: ocuflow step train ${key}
      params:
        - runs.${key}
        - recipes.${item.recipe}
      deps:
        - work/tasks/${item.task}
        - work/fingerprints/runs/${key}.json
        - work/fingerprints/train.json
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
        - work/fingerprints/evaluate.json
      outs:
        - work/models/${item.task}/${key}/package
        - work/models/${item.task}/${key}/heatmaps
        - work/models/${item.task}/${key}/predictions.csv
        - work/digests/${item.task}/${key}.json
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

  # DVC cannot turn a list of runs into dependencies. So this stage picks a blend's runs from the digests of all the
  # task's packages, and `blend` runs again only if one of those has changed.
  members:
    foreach: ${blends}
    do:
      cmd: ocuflow step members ${key}
      params:
        - blends.${key}
      deps:
        - work/digests/${item.task}
        - work/fingerprints/members.json
      outs:
        - work/members/${key}.json

  blend:
    foreach: ${blends}
    do:
      cmd: ocuflow step blend ${key}
      params:
        - blends.${key}
      deps:
        - work/members/${key}.json
        - work/tasks/${item.task}
        - work/tasks/${item.task}.json
        - work/fingerprints/blend.json
      outs: &model
        - work/models/${item.task}/${key}/package
        - work/models/${item.task}/${key}/heatmaps
        - work/models/${item.task}/${key}/predictions.csv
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
        - work/fingerprints/share.json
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
        - work/fingerprints/tasks/${key}.json
        - work/fingerprints/promote.json
      outs:
        - results/verdicts/${key}.json:
            cache: false
            persist: true # turns off the run cache: a verdict also depends on who is champion
      metrics:
        - results/gates/${key}.json:
            cache: false

  report:
    cmd: ocuflow step report
    deps:
      - results
      - work/fingerprints/report.json
    outs:
      - work/report.html:
          cache: false
          persist: true

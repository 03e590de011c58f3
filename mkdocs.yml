site_name: shmtune
use_directory_urls: false
exclude_docs: "*.py*"
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            extensions: [docs/docstrings.py]
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
            filters: ["!^_", "!^set_.*_request$"]
nav:
  - Getting started: index.md
  - Moving to shmtune: moving.md
  - Searching:
      - searching.md
      - own-code.md
      - budgets.md
      - early-stopping.md
      - progress.md
      - checkpoints.md
      - failures.md
      - known-causes.md
      - report.md
      - ensembles.md
      - cross-validation.md
      - recipes.md
  - Files and commands:
      - cli.md
      - files.md
  - Hardware:
      - machine.md
      - gpu.md
      - cluster.md
  - Beyond searches:
      - pool.md
      - linear.md
      - graph.md
  - Reference:
      - reference.md
      - booster.md
      - lightgbm.md
      - hist-gradient-boosting.md
      - catboost.md
      - trees.md
      - svm.md
      - logistic.md
      - text.md
      - shortcuts.md
      - benchmarks.md
      - limits.md
  - Development:
      - design.md
      - contributing.md
      - writing-a-shortcut.md

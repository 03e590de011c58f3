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
  - Guide:
      - index.md
      - guide/command-line.md
      - guide/speed.md
      - guide/watch.md
      - guide/resume.md
      - guide/budget.md
      - guide/rounds.md
      - guide/blend.md
      - guide/existing-code.md
      - guide/hardware.md
      - guide/recipes.md
      - guide/moving.md
  - "Reference: searches":
      - searching.md
      - budgets.md
      - early-stopping.md
      - cross-validation.md
      - ensembles.md
      - progress.md
      - report.md
      - checkpoints.md
      - failures.md
      - own-code.md
      - reference.md
      - limits.md
  - "Reference: files and hardware":
      - install.md
      - cli.md
      - files.md
      - machine.md
      - gpu.md
      - cluster.md
  - "Reference: speed":
      - benchmarks.md
      - shortcuts.md
      - booster.md
      - lightgbm.md
      - hist-gradient-boosting.md
      - catboost.md
      - trees.md
      - svm.md
      - logistic.md
      - text.md
  - Other tools:
      - pool.md
      - linear.md
      - graph.md
  - Development:
      - design.md
      - contributing.md
      - kernels.md
      - writing-a-shortcut.md
      - adding-a-library.md
      - checkpoint-format.md

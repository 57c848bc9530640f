# `make docs` copies the pages into docs_dir with the repository's layout, so one link works in both places.
site_name: link-moe
site_description: Predict the missing links of a graph with a gated mixture of link predictors
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false  # so that the site also opens from the disk
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: README.md
  - Guide:
      - docs/your-graph.md
      - docs/input.md
      - docs/richer-data.md
      - docs/usage.md
      - docs/living-with-a-run.md
      - docs/knowledge-graphs.md
      - docs/queries.md
      - The report: docs/report.md
      - docs/fingerprints.md
  - Models:
      - docs/experts.md
      - docs/pretrained.md
      - Pair features: docs/pair-features.md
      - docs/gate.md
      - docs/plugins.md
  - Experiments:
      - docs/benchmarking.md
      - docs/datasets.md
      - docs/ogb.md
      - docs/results.md
      - docs/performance.md
      - docs/scaling.md
      - docs/wandb.md
  - Reference:
      - docs/api.md
      - docs/glossary.md
      - Architecture: docs/architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
not_in_nav: /experts/plugin-template/README.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: public  # a package's `__all__`, and a class's members without an underscore
            members_order: [__all__, source]
            merge_init_into_class: true
            inherited_members: true  # an expert's methods come from bases that need no Lightning
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            docstring_section_style: list
            docstring_options:
              warn_unknown_params: false  # a class documents the options that it passes on as **kwargs

site_name: ppl-shrinkage
theme: readthedocs
strict: true
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
nav:
  - index.md
  - With a table:
      - table-guide.md
      - estimators.md
      - real-data.md
      - exposure-and-censoring.md
      - order-and-direction.md
      - tables.md
      - command-line.md
      - relevance.md
      - checking.md
      - new-rows.md
      - onnx.md
  - With a model:
      - model-guide.md
      - models.md
      - layers.md
      - dropout.md
      - inference.md
      - laplace.md
      - working.md
      - sampling.md
      - extending.md
  - results.md
  - Reference:
      - limits.md
      - file-format.md
      - api.md
      - architecture.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 1
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_toc_entry: false
            show_source: false
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false

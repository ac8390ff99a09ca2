site_name: lrlog
theme: readthedocs
strict: true
use_directory_urls: false
exclude_docs: "*.py"
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Guides:
      - pytorch.md
      - lightning.md
      - trainer.md
      - keras.md
      - optax.md
      - scripts.md
      - trackers.md
      - symptoms.md
      - schedules.md
      - tasks.md
      - logs.md
  - Reference:
      - rule.md
      - frameworks.md
      - cli.md
      - guarantees.md
      - figures.md
      - formats.md
      - recipes.md
      - optimizers.md
      - api.md
      - changelog.md
  - For contributors:
      - architecture.md
      - contributing.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            separate_signature: true
            merge_init_into_class: true
            members_order: source
            filters: ["!^_"]

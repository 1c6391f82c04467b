site_name: widelimit
strict: true
theme:
  name: readthedocs
extra_css: [style.css]
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
markdown_extensions: [pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [setup_helpers/fence_examples.py]
            # One entry may describe several arguments, and their types are in the signature.
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            docstring_section_style: list
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false
nav:
  - index.md
  - tutorial.md
  - How to:
      - pytorch.md
      - recipes.md
      - tables.md
      - command-line.md
      - sizes.md
      - kernels.md
      - theory.md
      - described.md
      - papers.md
  - Look up:
      - api.md
      - methods.md
      - formulas.md
      - migrating.md
      - running.md
      - thresholds.md
      - benchmarks.md
      - architecture.md

# The manual. `make docs` builds it into site/.
site_name: volmorph
site_description: Segment and measure 3-D images that are too large for memory
strict: true
use_directory_urls: false  # so that the pages also open from disk
exclude_docs: /tools/
hooks: [docs/tools/hooks.py]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # fetch nothing from the web
  features: [content.code.copy, navigation.footer, navigation.indexes, navigation.tabs, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}  # the anchors that GitHub makes

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_section_style: list
            extensions: [docs/tools/docstrings.py]
            filters: ["!^_"]
            line_length: 90
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - getting_started.md
      - volumes.md
      - not_included.md
      - comparison.md
  - Studies:
      - studies/grains.md
      - studies/pores.md
      - studies/cells.md
      - studies/vessels.md
  - How to:
      - howto/napari.md
      - howto/xarray.md
      - howto/samples.md
      - howto/cluster.md
      - gpu.md
      - howto/own_functions.md
      - howto/pytorch.md
  - Files and pictures:
      - formats.md
      - units.md
      - storage.md
      - pictures.md
  - Methods:
      - methods/filters.md
      - methods/resampling.md
      - methods/thresholds.md
      - methods/morphology.md
      - methods/distances.md
      - methods/objects.md
      - methods/splitting.md
      - methods/label_volumes.md
      - methods/measure.md
      - methods/contacts.md
      - methods/networks.md
      - methods/erase.md
      - methods/transport.md
  - Batch jobs:
      - recipes.md
      - calculate.md
      - resuming.md
      - commands.md
  - Reference:  # docs/tools/hooks.py adds a page for each family of functions
      - reference/index.md
      - operators.md
      - scipy.md
  - About:
      - performance.md
      - architecture.md
      - CHANGELOG.md

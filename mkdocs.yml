# docs/_site/ brings in the README as the home page, and the examples, and adds the API reference to the menu.
site_name: minigrad
site_dir: build/site
strict: true
use_directory_urls: false  # so that the site also opens from a folder
exclude_docs: _site/
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, examples]
hooks: [docs/_site/pages.py, docs/_site/reference.py]

nav:
  - Start:
      - Home: index.md
      - getting_started.md
      - from_pytorch.md
      - examples.md
  - Guides:
      - training.md
      - data.md
      - vision.md
      - checkpoints.md
      - debugging.md
      - compile.md
      - precision.md
      - gpu.md
      - distributed.md
      - transforms.md
      - mathematics.md
      - onnx.md
      - onnx_export.md
  - Reference:
      - differences.md
      - absent.md
      - formats.md
      - performance.md
      - CHANGELOG.md
  - Development:
      - CONTRIBUTING.md
      - architecture.md
      - internals.md

theme:
  name: readthedocs
  highlightjs: false  # it would come from another host; Pygments colours the code instead
  navigation_depth: 3
extra_css: [style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - attr_list
  - sane_lists
  - toc: {permalink: true}
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true  # many functions and methods are made by other functions
            extensions: [docs/_site/gaps.py]
            docstring_style: null
            line_length: 9999  # the style sheet wraps signatures; formatting would start a process for each
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

# The home page is the README, whose table of pages gives the menu its order. docs/_site/ makes those and the reference.
site_name: minigrad
site_dir: build/site
strict: true
use_directory_urls: false  # so that the site also opens from a folder
exclude_docs: _site/
watch: [README.md, CONTRIBUTING.md, examples]
hooks: [docs/_site/pages.py, docs/_site/reference.py]

theme:
  name: readthedocs
  highlightjs: false  # it would come from another host; Pygments colours the code instead
  navigation_depth: 3
extra_css: [style.css]

validation:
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
            line_length: 90
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

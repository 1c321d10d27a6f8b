# `make site` gathers the pages and builds the site. A warning, such as a broken link, fails it.
site_name: tfrec
docs_dir: build/pages
site_dir: build/site
use_directory_urls: false # so that the site also opens from disk

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

extra_css: [docs/api/style.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - offline
  - mkdocs-jupyter: { include: ["*.ipynb"], include_source: true, cache: false }
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_options: { returns_multiple_items: false, warn_missing_types: false }
            docstring_section_style: list
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - tfrec: README.md
      - docs/getting-started.md
      - docs/choosing.md
      - docs/migrating.md
      - docs/glossary.md
  - Guides:
      - docs/data.md
      - docs/files.md
      - docs/time.md
      - docs/placements.md
      - docs/evaluation.md
      - docs/training.md
      - docs/command-line.md
  - Deploying:
      - docs/serving.md
      - docs/on-device.md
      - docs/nightly.md
      - docs/scale.md
  - Models:
      - docs/afm.md
      - docs/cdl.md
      - docs/dumn.md
      - docs/ktgan.md
      - docs/next-item.md
      - docs/baselines.md
      - docs/own-model.md
  - Measurements:
      - docs/benchmarks.md
      - docs/speed.md
  - Notebooks:
      - notebooks/README.md
      - notebooks/from_sales_file_to_email.ipynb
      - notebooks/next_item_on_a_device.ipynb
      - notebooks/explain_film_recommendations.ipynb
      - notebooks/recommend_new_articles.ipynb
      - notebooks/predict_clicks.ipynb
      - notebooks/start_from_a_knowledge_graph.ipynb
      - notebooks/deploy_to_tf_serving_and_tflite.ipynb
      - notebooks/build_your_own_model.ipynb
  - API reference:
      - docs/api/data.md
      - docs/api/recommender.md
      - docs/api/models.md
      - docs/api/evaluation.md
      - docs/api/export.md
      - docs/api/layers.md
      - docs/api/plots.md
      - docs/api/datasets.md
  - Project:
      - docs/architecture.md
      - CHANGELOG.md

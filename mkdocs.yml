site_name: seqfeed
site_description: A streaming data service for training sequence models
strict: true
use_directory_urls: false   # So the pages also open from a disk, with no server.
exclude_docs: |
  /site/*
  !/site/*.css
hooks: [docs/site/hooks.py]
extra_css: [site/style.css]
extra:
  generator: false

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn
not_in_nav: /examples/

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey, accent: teal }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey, accent: teal }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # These anchors are GitHub's, so one link serves both.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

nav:
  - Overview: index.md
  - Tutorial: tutorial.md
  - Concepts: concepts.md
  - Guides:
      - init.md
      - translation.md
      - conversations.md
      - preferences.md
      - pretraining.md
      - speech.md
      - audio-features.md
      - looking.md
      - trainers.md
      - sweeps.md
      - steering.md
      - storage.md
      - large-corpora.md
      - operations.md
      - deploy.md
      - migrating.md
  - Reference:
      - job-file.md
      - python.md
      - commands.md
      - formats.md
  - The project:
      - performance.md
      - architecture.md
      - changelog.md
      - contributing.md

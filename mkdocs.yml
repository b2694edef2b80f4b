# `make site` builds this. tools/site.py supplies the pages and the navigation.
site_name: harnessd
site_dir: dist/site
use_directory_urls: false
hooks: [tools/site.py]
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
validation:
  nav:
    omitted_files: info
  links:
    absolute_links: warn
    anchors: warn
    not_found: warn
    unrecognized_links: warn
markdown_extensions:
  - toc:
      permalink: true
      # The anchors that GitHub makes, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
  - pymdownx.superfences:
      custom_fences:
        - name: mermaid
          class: mermaid
          format: !!python/name:pymdownx.superfences.fence_code_format

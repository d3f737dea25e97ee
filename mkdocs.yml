# `make docs` builds this into site/, which reads with no network. To search it too, serve that folder.
site_name: halidepy
site_description: The Halide language in Python, and OpenCV's dnn module on top of it
use_directory_urls: false

theme:
  name: material
  font: false
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: blue grey
      accent: deep orange
      toggle: { icon: material/weather-night, name: Switch to dark mode }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey
      accent: deep orange
      toggle: { icon: material/weather-sunny, name: Switch to light mode }
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, toc.follow, toc.integrate]

extra_css: [site.css]
extra_javascript: [animations.js]

markdown_extensions:
  - md_in_html
  - pymdownx.highlight: { pygments_lang_class: true }
  - pymdownx.superfences
  - tables
  - toc: { permalink: true, toc_depth: 3 }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: null
            extensions: [tools/reference.py]
            filters: ["!^_", "^__call__$"]
            group_by_category: false
            inherited_members: true
            merge_init_into_class: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_full_path: false
            show_root_toc_entry: false
            show_source: false

hooks: [tools/site_hooks.py, tools/live_explorer.py]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Home: index.md
  - Installing: installing.md
  - Tutorials: # tools/site_hooks.py adds the lessons
      - All the lessons: tutorials/index.md
  - Gallery: # tools/site_hooks.py adds the applications
      - All the applications: gallery/index.md
  - Language:
      - Semantics: semantics.md
      - Scheduling reference: scheduling.md
      - Running pipelines: running.md
      - Tracing with hl.jit: jit.md
      - Storing a pipeline: storing.md
      - Maths functions: maths.md
      - Coming from Halide: halide.md
      - Pictures: pictures.md
      - Autoscheduler: autoscheduler.md
      - Arrays: arrays.md
      - numba: numba.md
      - Gradients: gradients.md
      - PyTorch: torch.md
      - Dask: dask.md
      - GPUs: gpu.md
  - Networks:
      - Coming from OpenCV: dnn.md
      - The Model classes: dnn-models.md
      - Examples: dnn-examples.md
      - Model formats: dnn-formats.md
      - Layers: dnn-layers.md
      - Narrow types: dnn-quantization.md
      - Scheduling a network: dnn-scheduling.md
      - The command: dnn-command.md
  - Without Python: export.md
  - Architecture: architecture.md
  - Performance: performance.md
  - Limits: limits.md
  - API:
      - halidepy: api/halidepy.md
      - halidepy.viz: api/viz.md
      - halidepy.imageio: api/imageio.md
      - halidepy.dask and dnn.dask: api/dask.md
      - halidepy.torch: api/torch.md
      - dnn: api/dnn.md

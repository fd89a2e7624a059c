# The documentation site. Build it with `scripts/docs build`.
site_name: lightning_rl
site_description: Reinforcement-learning experiments on PyTorch Lightning, recorded in MLflow
site_dir: build/site
strict: true
use_directory_urls: false  # so that a page's relative links are the same as in Markdown
hooks: [scripts/site_hooks.py]
watch: [README.md, CHANGELOG.md, lightning_rl]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # which would come from another host
  features:
    - content.code.copy
    - navigation.footer
    - navigation.sections
    - navigation.tabs
    - search.highlight
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: deep purple
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: deep purple
extra_css: [site.css]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search:
      separator: '[\s\-,:;=\[\](){}"`/.]+'  # not `_`, so that `gae_lambda` is one word
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false  # the source is read and not run, so torch is not needed
            filters: ["!^_"]
            group_by_category: false
            members_order: source
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
            docstring_section_style: list
            separate_signature: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Get started:
      - Overview: index.md
      - Tutorial: tutorial.md
      - stable-baselines3.md
      - notebooks.md
      - platforms.md
  - Guides:
      - Set up a run:
          - configuration.md
          - environments.md
          - batched-environments.md
          - normalization.md
          - pixels.md
          - observations.md
          - action-masks.md
          - hybrid-actions.md
          - curricula.md
      - Follow a run:
          - tracking.md
          - diagnosis.md
          - evaluation.md
          - reliability.md
          - fine-tuning.md
      - Many runs:
          - sweeps.md
          - comparing.md
          - distributed.md
          - clusters.md
      - Go further:
          - export.md
          - extending.md
          - adding-an-algorithm.md
  - Algorithms:
      - algorithms.md
      - On-policy:
          - ppo.md
          - a2c.md
          - pqn.md
      - Off-policy and offline:
          - dqn.md
          - sac-td3.md
          - quantiles.md
          - xqc.md
          - offline.md
      - Exploration:
          - exploration.md
          - bonuses.md
          - hindsight.md
      - Agents and objectives:
          - multi-agent.md
          - games.md
          - federation.md
          - cost-limits.md
          - lexicographic.md
      - Networks:
          - recurrent.md
          - spiking.md
      - Path finding:
          - path-finding.md
          - grid-world.md
          - lifelong.md
          - pico.md
  - API and key reference:
      - reference.md
      - config-keys.md
      - reference/config.md
      - reference/environments.md
      - reference/normalization.md
      - reference/tracking.md
      - reference/evaluation.md
      - reference/checkpoints.md
      - reference/parallel.md
      - reference/lightning.md
      - reference/fast-path.md
      - reference/internals.md
      - api.md
      - api/results.md
      - api/algorithms.md
      - api/base-classes.md
      - api/parts.md
      - api/functional.md
      - api/path-finding.md
  - Benchmarks:
      - results.md
      - speed.md
      - Checks: results/checks.md
      - Exploration and federation: results/exploration.md
      - Mario: results/mario.md
      - Spiking networks: results/spiking.md
      - Ant: results/ant.md
      - Path finding: results/path-finding.md
  - Development:
      - architecture.md
      - fast-path.md
      - documentation.md
      - changelog.md

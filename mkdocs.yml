# `make docs` builds the site into site/. tools/site_hooks.py adds the README, the changelog and the files that pages link to.
site_name: Clockout
strict: true
hooks: [tools/site_hooks.py]
extra_css: [site.css]
watch: [README.md, CHANGELOG.md]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The site loads nothing from other hosts.
  features: [content.code.copy, navigation.footer, search.highlight, toc.follow]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: blue grey }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: blue grey }

plugins:
  - search:
      separator: '[\s\-.,:=()\[\]"/]+'  # So that `enqueue` finds `Client.enqueue(...)`.

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }  # The anchors that GitHub makes.

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Is it for you?: choosing.md
      - Cookbook: cookbook.md
      - Glossary: glossary.md
  - Guides:
      - Run tasks:
          - Tasks: tasks.md
          - Arguments and results: values.md
          - Enqueue from a file: files.md
          - Limits, order and batches: flow.md
          - Schedules: periodic.md
          - Stream output: streams.md
          - GPUs: gpus.md
      - Write workflows:
          - Workflows: workflows.md
          - Runs that you talk to: entities.md
          - Sessions: sessions.md
      - Use it in an application:
          - Web applications: web.md
          - Django: django.md
          - The outbox: outbox.md
          - Logs, errors and traces: observing.md
          - A worker's processes: processes.md
          - Encryption and deleting: sealing.md
  - Operating:
      - Set up:
          - Redis: redis.md
          - Deploy and roll back: deploying.md
          - Platforms: recipes.md
      - Grow and shrink:
          - Retire workers: shutdown.md
          - Autoscaling: scaling.md
          - Spot machines: spot.md
      - Watch and repair:
          - The console: console.md
          - Operating a fleet: operating.md
          - Metrics and alerts: metrics.md
          - Incidents: incidents.md
          - Troubleshooting: troubleshooting.md
  - Coming from elsewhere:
      - Celery: celery.md
      - RQ: rq.md
      - SWF or Temporal: porting.md
  - Reference:
      - Commands, options and limits: reference.md
      - Python API:
          - All names: api.md
          - api/app.md
          - api/clients.md
          - api/models.md
          - api/errors.md
          - clockout.activity: api/activity.md
          - clockout.workflow: api/workflow.md
          - clockout.testing: api/testing.md
          - clockout.django: api/django.md
          - clockout.outbox: api/outbox.md
          - clockout.otel: api/otel.md
          - clockout.console: api/console.md
      - Guarantees: guarantees.md
  - The project:
      - Changelog: changelog.md
      - Architecture: architecture.md
      - Benchmarks: benchmarks.md
      - What each feature costs: costs.md
      - The chaos run: chaos.md

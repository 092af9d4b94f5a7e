version: "2"

run:
  build-tags: [valkey, databases, chromium, soak, install, release]

linters:
  default: standard
  enable:
    - errorlint
    - gocritic
    - misspell
    - nolintlint
    - revive # its default rules ask for a comment on everything exported
    - unconvert
    - unparam
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      - linters: [staticcheck]
        path: (middleware/(cache|config|policy|warm|exists)|loader/config|outbox/watch)\.go
        text: ST1005 # these errors start with the name of a field

formatters:
  enable: [gofmt, goimports]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

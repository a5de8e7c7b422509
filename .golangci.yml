version: "2"
linters:
  default: standard
  enable:
    - errname
    - errorlint
    - gochecknoglobals
    - misspell
    - modernize
    - nolintlint
    - revive
    - testableexamples
    - testifylint
    - usetesting
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    usetesting:
      # t.Context() ends with the test, which would hide a missing Close.
      context-background: false
  exclusions:
    presets:
      - std-error-handling
    rules:
      - path: _test\.go
        linters: [gochecknoglobals]
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0

version: "2"
linters:
  default: standard
  enable: [depguard, errorlint, nilerr, revive, unconvert, usestdlibvars]
  settings:
    depguard:
      rules:
        no-cgo:
          deny:
            - {pkg: "C$", desc: "the binary is static"}
  exclusions:
    generated: lax
    presets: [std-error-handling]
formatters:
  enable: [gofmt]

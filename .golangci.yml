version: "2"
run:
  build-tags: [xla]
linters:
  default: standard
  enable: [depguard, errorlint, nilerr, revive, unconvert, usestdlibvars]
  settings:
    depguard:
      # Imports point one way, as docs/architecture.md draws them. Tests may reach further.
      rules:
        no-cgo:
          deny:
            - {pkg: "C$", desc: "the binary is static"}
        only-stack-runs-services:
          files: ["!$test", "!**/pkg/stack/**", "!**/services/gateway/**"]
          list-mode: lax
          allow: [github.com/trestle-ml/trestle/services/gateway]
          deny:
            - {pkg: github.com/trestle-ml/trestle/services, desc: "services meet only on the bus, and only stack starts them"}
        only-the-command-links-the-gateway:
          files: ["!$test", "!**/cmd/**", "!**/services/gateway/**"]
          deny:
            - {pkg: github.com/trestle-ml/trestle/services/gateway, desc: "a program that imports stack must not link a gRPC server and an S3 client"}
        libraries-need-no-stack:
          files: ["!$test", "**/pkg/**", "**/services/**"]
          deny:
            - {pkg: github.com/trestle-ml/trestle/pkg/stack, desc: "stack lies above the services"}
        foundation:
          files: ["!$test", "**/pkg/tensor/**", "**/pkg/status/**", "**/pkg/tffile/layout/**"]
          list-mode: lax
          allow: [github.com/trestle-ml/trestle/pkg/status]
          deny:
            - {pkg: github.com/trestle-ml/trestle/pkg, desc: "every client links these, so they import nothing above them"}
        compute-knows-no-bus:
          files:
            - "!$test"
            - "**/pkg/{tensor,status,graph,hlo,stablehlo,ops,device,tffile,cluster,lower,interp,explain,check,report,autodiff,build}/**"
          deny:
            - {pkg: github.com/nats-io, desc: &no-bus "the compute side runs without a bus"}
            - {pkg: github.com/trestle-ml/trestle/pkg/bus, desc: *no-bus}
            - {pkg: github.com/trestle-ml/trestle/pkg/client, desc: *no-bus}
            - {pkg: github.com/trestle-ml/trestle/pkg/store, desc: *no-bus}
            - {pkg: github.com/trestle-ml/trestle/pkg/telemetry, desc: *no-bus}
            - {pkg: github.com/trestle-ml/trestle/pkg/wire, desc: *no-bus}
        bus-links-no-compiler:
          files: ["!$test", "**/pkg/{bus,client,store,telemetry,wire}/**"]
          deny:
            - {pkg: github.com/trestle-ml/trestle/pkg/cluster, desc: &no-compiler "a client must not link the compiler"}
            - {pkg: github.com/trestle-ml/trestle/pkg/device, desc: *no-compiler}
            - {pkg: github.com/trestle-ml/trestle/pkg/hlo, desc: *no-compiler}
            - {pkg: github.com/trestle-ml/trestle/pkg/interp, desc: *no-compiler}
            - {pkg: github.com/trestle-ml/trestle/pkg/lower, desc: *no-compiler}
            - {pkg: github.com/trestle-ml/trestle/pkg/ops, desc: *no-compiler}
            - {pkg: github.com/trestle-ml/trestle/pkg/stablehlo, desc: *no-compiler}
            - {pkg: github.com/trestle-ml/trestle/pkg/tffile$, desc: *no-compiler}
        primitives-know-no-tensorflow:
          files: ["!$test", "**/pkg/{hlo,stablehlo,device}/**"]
          deny:
            - {pkg: github.com/trestle-ml/trestle/internal/tfproto, desc: &no-tensorflow "hlo and device never hear of TensorFlow"}
            - {pkg: github.com/trestle-ml/trestle/pkg/graph, desc: *no-tensorflow}
            - {pkg: github.com/trestle-ml/trestle/pkg/ops, desc: *no-tensorflow}
        # The layers of the compute side, lowest first: graph and hlo; stablehlo; ops and device; tffile, cluster and lower; interp.
        below-ops-and-device:
          files: ["!$test", "**/pkg/{graph,hlo,stablehlo}/**"]
          deny:
            - {pkg: github.com/trestle-ml/trestle/pkg/device, desc: &higher "it lies in a higher layer"}
            - {pkg: github.com/trestle-ml/trestle/pkg/ops, desc: *higher}
        below-the-stages:
          files: ["!$test", "**/pkg/{graph,hlo,stablehlo,ops,device}/**"]
          deny:
            - {pkg: github.com/trestle-ml/trestle/pkg/cluster, desc: *higher}
            - {pkg: github.com/trestle-ml/trestle/pkg/lower, desc: *higher}
            - {pkg: github.com/trestle-ml/trestle/pkg/tffile, desc: *higher}
        below-interp:
          files: ["!$test", "**/pkg/{graph,hlo,stablehlo,ops,device,tffile,cluster,lower}/**"]
          deny:
            - {pkg: github.com/trestle-ml/trestle/pkg/interp, desc: *higher}
  exclusions:
    generated: lax
    presets: [std-error-handling]
formatters:
  enable: [gofmt]

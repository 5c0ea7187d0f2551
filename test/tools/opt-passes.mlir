// Ferrule's passes and upstream's run in the order given, from flags or from a pipeline.
// RUN: ferrule-opt %s --ferrule-to-linalg --linalg-generalize-named-ops -canonicalize="max-iterations=5 top-down=true" | FileCheck %s
// RUN: ferrule-opt --pass-pipeline='builtin.module(ferrule-to-linalg, func.func(linalg-generalize-named-ops, canonicalize{max-iterations=5}))' < %s | FileCheck %s
// CHECK-NOT: arith.constant
// CHECK: linalg.generic

// RUN: ferrule-opt %s --emit-bytecode -o %t.mlirbc
// RUN: ferrule-opt %t.mlirbc --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s --check-prefix=LOCATION

// RUN: ferrule-opt %s --ferrule-cleanup --cse --mlir-print-ir-after-all --mlir-timing -o %t 2>&1 | FileCheck %s --check-prefix=WATCH
// WATCH: IR Dump After ferrule-cleanup
// WATCH: IR Dump After cse
// WATCH: Execution time report
// WATCH: ferrule-cleanup
// WATCH: Total

// RUN: ferrule-opt --help | FileCheck %s --check-prefix=HELP
// HELP: --split-input-file
// HELP: --ferrule-to-linalg
// HELP: --canonicalize

// RUN: not ferrule-opt %s --no-such-pass 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: ferrule-opt: error: 'no-such-pass' is neither an option nor a pass
// RUN: not ferrule-opt %s --canonicalize=speed=9 2>&1 | FileCheck %s --check-prefix=OPTION
// OPTION: ferrule-opt: error: cannot run 'canonicalize{speed=9}': {{.*}}no such option speed
// RUN: not ferrule-opt %s --ferrule-cleanup=fast 2>&1 | FileCheck %s --check-prefix=NO-OPTIONS
// NO-OPTIONS: error: the pass 'ferrule-cleanup' takes no options
// RUN: not ferrule-opt %s --pass-pipeline=cse 2>&1 | FileCheck %s --check-prefix=ANCHOR
// ANCHOR: error: --pass-pipeline must have the form 'builtin.module(...)'

func.func @add(%a: tensor<4xf32>) -> tensor<4xf32> {
  %unused = arith.constant 1 : i32
  // LOCATION: linalg.add {{.*}}opt-passes.mlir":[[@LINE+1]]:10)
  %sum = linalg.add ins(%a, %a : tensor<4xf32>, tensor<4xf32>) outs(%a : tensor<4xf32>) -> tensor<4xf32>
  return %sum : tensor<4xf32>
}

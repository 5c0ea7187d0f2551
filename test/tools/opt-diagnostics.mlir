// RUN: ferrule-opt %s --split-input-file --verify-diagnostics | FileCheck %s --check-prefix=OUTPUT
// RUN: not ferrule-opt %s --split-input-file 2>&1 >/dev/null | FileCheck %s --implicit-check-not=Traceback

// OUTPUT: func.func @good
func.func @good(%a: tensor<4xf32>) -> tensor<4xf32> {
  return %a : tensor<4xf32>
}

// -----

func.func @syntax() {
  // CHECK: opt-diagnostics.mlir:[[@LINE+2]]:10: error: use of undeclared SSA value name
  // expected-error @+1 {{undeclared SSA value}}
  return %a : tensor<4xf32>
}

// -----

func.func @upstream_verifier() -> tensor<4xf32> {
  // CHECK: opt-diagnostics.mlir:[[@LINE+3]]:3: error: 'func.return' op has 0 operands
  // expected-error @below {{has 0 operands}}
  // expected-error-re @below {{returns {{[0-9]+}}}}
  return
}

// -----

func.func @ferrule_verifier(%q: tensor<1x1x4x8xf32>) -> tensor<1x1x4x8xf32> {
  // CHECK: opt-diagnostics.mlir:[[@LINE+1]]:8: error: 'ferrule.attention' op needs the attribute 'scale'
  %0 = "ferrule.attention"(%q, %q, %q) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>} : (tensor<1x1x4x8xf32>, tensor<1x1x4x8xf32>, tensor<1x1x4x8xf32>) -> tensor<1x1x4x8xf32>
  // expected-error @above {{needs the attribute 'scale'}}
  return %0 : tensor<1x1x4x8xf32>
}

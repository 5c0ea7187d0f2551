// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --ferrule-autodiff | FileCheck %s

// CHECK-LABEL: func.func @repeated_indices
// CHECK: ferrule.argsort
// CHECK: ferrule.segment_sum
func.func @repeated_indices(%x: tensor<9x4xf32>, %i: tensor<3xi32>, %g: tensor<3x4xf32>) -> tensor<9x4xf32> {
  %y = "ferrule.gather"(%x, %i) : (tensor<9x4xf32>, tensor<3xi32>) -> tensor<3x4xf32>
  %seeds = "ferrule.seed"(%y, %g) : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<i1>
  %dx = "ferrule.gradient"(%seeds, %x) : (tensor<i1>, tensor<9x4xf32>) -> tensor<9x4xf32>
  return %dx : tensor<9x4xf32>
}

// -----

// CHECK-LABEL: func.func @distinct_indices
// CHECK-NOT: ferrule.argsort
// CHECK: ferrule.scatter
func.func @distinct_indices(%x: tensor<9x4xf32>, %i: tensor<3xi32>, %g: tensor<3x4xf32>) -> tensor<9x4xf32> {
  %y = "ferrule.gather"(%x, %i) {distinct = true} : (tensor<9x4xf32>, tensor<3xi32>) -> tensor<3x4xf32>
  %seeds = "ferrule.seed"(%y, %g) : (tensor<3x4xf32>, tensor<3x4xf32>) -> tensor<i1>
  %dx = "ferrule.gradient"(%seeds, %x) : (tensor<i1>, tensor<9x4xf32>) -> tensor<9x4xf32>
  return %dx : tensor<9x4xf32>
}

// -----

// CHECK-LABEL: func.func @one_for_each_row
// CHECK-NOT: ferrule.argsort
// CHECK: %[[DX:.*]] = "ferrule.select"
// CHECK-NEXT: return %[[DX]]
func.func @one_for_each_row(%x: tensor<3x9xf32>, %i: tensor<3x1xi32>, %g: tensor<3x1xf32>) -> tensor<3x9xf32> {
  %y = "ferrule.gather_along"(%x, %i) {axis = 1} : (tensor<3x9xf32>, tensor<3x1xi32>) -> tensor<3x1xf32>
  %seeds = "ferrule.seed"(%y, %g) : (tensor<3x1xf32>, tensor<3x1xf32>) -> tensor<i1>
  %dx = "ferrule.gradient"(%seeds, %x) : (tensor<i1>, tensor<3x9xf32>) -> tensor<3x9xf32>
  return %dx : tensor<3x9xf32>
}

// -----

func.func @segments_that_may_overlap(%x: tensor<9xf32>, %i: tensor<3xi32>, %g: tensor<3xf32>) -> tensor<9xf32> {
  // expected-error @below {{can be differentiated only with `in_order`}}
  %y = "ferrule.segment_sum"(%x, %i, %i) : (tensor<9xf32>, tensor<3xi32>, tensor<3xi32>) -> tensor<3xf32>
  %seeds = "ferrule.seed"(%y, %g) : (tensor<3xf32>, tensor<3xf32>) -> tensor<i1>
  %dx = "ferrule.gradient"(%seeds, %x) : (tensor<i1>, tensor<9xf32>) -> tensor<9xf32>
  return %dx : tensor<9xf32>
}

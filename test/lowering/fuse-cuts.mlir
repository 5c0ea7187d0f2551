// RUN: ferrule-opt %s --split-input-file --target cuda --ferrule-generalize --ferrule-prepare-operands --ferrule-fuse | FileCheck %s

// A later kernel wants two f32 values, which both follow from one bf16 value.
// CHECK-LABEL: func.func @narrow_value_crosses
// CHECK-NEXT: %[[KEPT:[a-z0-9_]+]] = call @contract{{.*}} -> tensor<64x64xbf16>
// CHECK-NEXT: call @contract{{.*}}%[[KEPT]]
!t = tensor<64x64xf32>
!h = tensor<64x64xbf16>
func.func @narrow_value_crosses(%a: !t, %b: !t, %c: !t) -> !t {
  %zero = arith.constant dense<0.0> : !t
  %0 = linalg.matmul ins(%a, %b : !t, !t) outs(%zero : !t) -> !t
  %1 = arith.truncf %0 : !t to !h
  %2 = arith.extf %1 : !h to !t
  %3 = math.exp %2 : !t
  %4 = arith.mulf %2, %2 : !t
  %5 = linalg.matmul ins(%b, %c : !t, !t) outs(%zero : !t) -> !t
  %6 = arith.mulf %5, %3 : !t
  %7 = arith.addf %6, %4 : !t
  return %7 : !t
}

// -----

// The rows' sums cross, and the column sums normalise the argument again. Both of them share one read.
// CHECK-LABEL: func.func @statistics_cross
// CHECK-NEXT: %[[SUMS:[a-z0-9_]+]] = call @reduce{{.*}} -> tensor<64xf32>
// CHECK-NEXT: %{{[a-z0-9_]+}}:2 = call @reduce{{.*}}%[[SUMS]]
// CHECK-NEXT: return
!t = tensor<64x96xf32>
func.func @statistics_cross(%a: !t, %rows: tensor<64xf32>, %columns: tensor<96xf32>) -> (tensor<96xf32>, tensor<96xf32>) {
  %0 = linalg.reduce { arith.addf } ins(%a : !t) outs(%rows : tensor<64xf32>) dimensions = [1]
  %1 = linalg.broadcast ins(%0 : tensor<64xf32>) outs(%a : !t) dimensions = [1]
  %2 = arith.divf %a, %1 : !t
  %3 = linalg.reduce { arith.addf } ins(%2 : !t) outs(%columns : tensor<96xf32>) dimensions = [0]
  %4 = linalg.reduce { arith.addf } ins(%a : !t) outs(%columns : tensor<96xf32>) dimensions = [0]
  return %3, %4 : tensor<96xf32>, tensor<96xf32>
}

// -----

// What follows a barrier does not join the product before it.
// CHECK-LABEL: func.func @barrier
// CHECK-NEXT: %[[PRODUCT:[a-z0-9_]+]] = call @contract
// CHECK-NEXT: call @map{{.*}}%[[PRODUCT]]
!t = tensor<64x64xf32>
func.func @barrier(%a: !t, %b: !t) -> !t {
  %0 = linalg.matmul ins(%a, %b : !t, !t) outs(%a : !t) -> !t
  %1 = tensor.cast %0 {ferrule.barrier} : !t to !t
  %2 = math.exp %1 : !t
  return %2 : !t
}

// -----

// An update of three tensors leaves the epilogue of a large product.
// CHECK-LABEL: func.func @heavy_update
// CHECK-NEXT: %[[G:[a-z0-9_]+]] = call @contract
// CHECK-NEXT: %{{[a-z0-9_]+}}:3 = call @map{{.*}}%[[G]]
!t = tensor<1024x1024xbf16>
!wide = tensor<1024x1024xf32>
func.func @heavy_update(%a: !t, %b: !t, %p: !wide, %m: !wide, %v: !wide) -> (!wide, !wide, !wide) {
  %zero = arith.constant dense<0.0> : !wide
  %g = linalg.matmul ins(%a, %b : !t, !t) outs(%zero : !wide) -> !wide
  %0 = arith.addf %m, %g : !wide
  %1 = arith.mulf %v, %g : !wide
  %2 = arith.divf %0, %1 : !wide
  %3 = arith.subf %p, %2 : !wide
  return %3, %0, %1 : !wide, !wide, !wide
}

// -----

// A result of one element leaves with the map that computes it anyway.
// CHECK-LABEL: func.func @counter
// CHECK-NEXT: %{{[a-z0-9_]+}}:2 = call @map
// CHECK-NEXT: return
!t = tensor<64xf32>
func.func @counter(%count: tensor<f32>, %a: !t) -> (tensor<f32>, !t) {
  %0 = arith.addf %count, %count : tensor<f32>
  %1 = linalg.broadcast ins(%0 : tensor<f32>) outs(%a : !t) dimensions = [0]
  %2 = arith.divf %a, %1 : !t
  return %0, %2 : tensor<f32>, !t
}

// -----

// Tiny maps share a launch, although they share no data.
// CHECK-LABEL: func.func @tiny_maps
// CHECK-NEXT: %{{[a-z0-9_]+}}:2 = call @map
// CHECK-NEXT: return
!t = tensor<64xf32>
func.func @tiny_maps(%a: !t, %b: !t) -> (!t, !t) {
  %0 = math.exp %a : !t
  %1 = arith.negf %b : !t
  return %0, %1 : !t, !t
}

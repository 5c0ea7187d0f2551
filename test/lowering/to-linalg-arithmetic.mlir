// RUN: ferrule-opt %s --ferrule-to-linalg | FileCheck %s

!floats = tensor<4xf32>
!ints = tensor<4xi32>
!bools = tensor<4xi1>

// CHECK-LABEL: func.func @floats
// CHECK: arith.negf
// CHECK: math.absf
// CHECK: math.sqrt
// CHECK: math.rsqrt
// CHECK: math.log %
// CHECK: math.tanh
// CHECK: arith.subf
// CHECK: arith.divf
// CHECK: arith.minimumf
func.func @floats(%x: !floats) -> !floats {
  %0 = "ferrule.negative"(%x) : (!floats) -> !floats
  %1 = "ferrule.abs"(%0) : (!floats) -> !floats
  %2 = "ferrule.sqrt"(%1) : (!floats) -> !floats
  %3 = "ferrule.rsqrt"(%2) : (!floats) -> !floats
  %4 = "ferrule.log"(%3) : (!floats) -> !floats
  %5 = "ferrule.tanh"(%4) : (!floats) -> !floats
  %6 = "ferrule.subtract"(%5, %x) : (!floats, !floats) -> !floats
  %7 = "ferrule.divide"(%6, %x) : (!floats, !floats) -> !floats
  %8 = "ferrule.minimum"(%7, %x) : (!floats, !floats) -> !floats
  return %8 : !floats
}

// CHECK-LABEL: func.func @integers
// CHECK: arith.subi %c0_i32
// CHECK: math.absi
// CHECK: arith.subi %in
// CHECK: arith.minsi
func.func @integers(%x: !ints) -> !ints {
  %0 = "ferrule.negative"(%x) : (!ints) -> !ints
  %1 = "ferrule.abs"(%0) : (!ints) -> !ints
  %2 = "ferrule.subtract"(%1, %x) : (!ints, !ints) -> !ints
  %3 = "ferrule.minimum"(%2, %x) : (!ints, !ints) -> !ints
  return %3 : !ints
}

// CHECK-LABEL: func.func @logic
// CHECK: arith.xori
// CHECK: arith.andi
// CHECK: arith.ori
// CHECK: arith.select
func.func @logic(%p: !bools, %q: !bools, %x: !floats, %y: !floats) -> !floats {
  %0 = "ferrule.logical_not"(%p) : (!bools) -> !bools
  %1 = "ferrule.logical_and"(%0, %q) : (!bools, !bools) -> !bools
  %2 = "ferrule.logical_or"(%1, %p) : (!bools, !bools) -> !bools
  %3 = "ferrule.select"(%2, %x, %y) : (!bools, !floats, !floats) -> !floats
  return %3 : !floats
}

// RUN: ferrule-opt %s --target cuda:sm_90a --inline --ferrule-generalize --ferrule-prepare-operands | FileCheck %s

!t = tensor<1024x1024xbf16>

func.func private @two_products(%x: !t) -> !t {
  %0 = linalg.matmul ins(%x, %x : !t, !t) outs(%x : !t) -> !t
  %1 = linalg.matmul ins(%0, %0 : !t, !t) outs(%0 : !t) -> !t
  return %1 : !t
}

func.func private @eight_products(%x: !t) -> !t {
  %0 = call @two_products(%x) : (!t) -> !t
  %1 = call @two_products(%0) : (!t) -> !t
  %2 = call @two_products(%1) : (!t) -> !t
  %3 = call @two_products(%2) : (!t) -> !t
  return %3 : !t
}

func.func private @long_wait(%x: !t) -> !t {
  %0 = call @eight_products(%x) : (!t) -> !t
  %1 = call @eight_products(%0) : (!t) -> !t
  %2 = call @eight_products(%1) : (!t) -> !t
  %3 = call @eight_products(%2) : (!t) -> !t
  return %3 : !t
}

// CHECK-LABEL: func.func @cheap_operand_is_made_again
// CHECK-SAME: (%[[X:[a-z0-9_]+]]:
// CHECK: arith.negf
// CHECK-COUNT-32: ferrule.from_memory
// CHECK: %[[AGAIN:[a-z0-9_]+]] = linalg.generic {{.*}} ins(%[[X]] :
// CHECK-NEXT: ^bb0
// CHECK-NEXT: arith.negf
// CHECK: ins(%[[AGAIN]], {{.*}}ferrule.from_memory
func.func @cheap_operand_is_made_again(%x: !t) -> !t {
  %0 = linalg.negf ins(%x : !t) outs(%x : !t) -> !t
  %1 = call @long_wait(%0) : (!t) -> !t
  %2 = linalg.matmul ins(%0, %1 : !t, !t) outs(%1 : !t) -> !t
  return %2 : !t
}

// CHECK-LABEL: func.func @short_wait_keeps_it
// CHECK: arith.negf
// CHECK-NOT: arith.negf
// CHECK: return
func.func @short_wait_keeps_it(%x: !t) -> !t {
  %0 = linalg.negf ins(%x : !t) outs(%x : !t) -> !t
  %1 = call @eight_products(%0) : (!t) -> !t
  %2 = linalg.matmul ins(%0, %1 : !t, !t) outs(%1 : !t) -> !t
  return %2 : !t
}

// CHECK-LABEL: func.func @transcendental_is_kept
// CHECK: math.exp
// CHECK-NOT: math.exp
// CHECK: return
func.func @transcendental_is_kept(%x: !t) -> !t {
  %0 = linalg.exp ins(%x : !t) outs(%x : !t) -> !t
  %1 = call @long_wait(%0) : (!t) -> !t
  %2 = linalg.matmul ins(%0, %1 : !t, !t) outs(%1 : !t) -> !t
  return %2 : !t
}

// CHECK-LABEL: func.func @returned_operand_is_kept
// CHECK: arith.negf
// CHECK-NOT: arith.negf
// CHECK: return
func.func @returned_operand_is_kept(%x: !t) -> (!t, !t) {
  %0 = linalg.negf ins(%x : !t) outs(%x : !t) -> !t
  %1 = call @long_wait(%0) : (!t) -> !t
  %2 = linalg.matmul ins(%0, %1 : !t, !t) outs(%1 : !t) -> !t
  return %0, %2 : !t, !t
}

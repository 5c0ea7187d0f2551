// RUN: ferrule-opt %s --target cuda:sm_90a --ferrule-generalize --ferrule-prepare-operands | FileCheck %s
// RUN: ferrule-opt %s --target wgpu --ferrule-generalize --ferrule-prepare-operands | FileCheck %s --check-prefix=PLAIN

// Without tensor cores there is nothing to prepare.
// PLAIN-NOT: ferrule.{{terms|from_memory}}

!small = tensor<64x64xf32>
!large = tensor<8192x8192xf32>
!narrow = tensor<8192x8192xbf16>

// CHECK-LABEL: func.func @weight_is_split
// CHECK-SAME: (%[[A:[a-z0-9_]+]]: {{[^,]*}}, %[[W:[a-z0-9_]+]]:
// CHECK: %[[TERMS:[a-z0-9_]+]]:3 = linalg.generic {{.*}} ins(%[[W]] :
// CHECK-COUNT-3: arith.truncf {{.*}} to bf16
// CHECK: ins(%[[A]], %[[W]], %[[TERMS]]#0, %[[TERMS]]#1, %[[TERMS]]#2 : {{.*}}ferrule.terms
func.func @weight_is_split(%a: !small, %w: !small {ferrule.weight = "w"}, %c: !small) -> !small {
  %0 = linalg.matmul ins(%a, %w : !small, !small) outs(%c : !small) -> !small
  return %0 : !small
}

// CHECK-LABEL: func.func @small_argument_is_left_alone
// CHECK-NOT: ferrule.{{terms|from_memory}}
// CHECK: return
func.func @small_argument_is_left_alone(%a: !small, %b: !small, %c: !small) -> !small {
  %0 = linalg.matmul ins(%a, %b : !small, !small) outs(%c : !small) -> !small
  return %0 : !small
}

// CHECK-LABEL: func.func @large_argument_is_split
// CHECK: %[[TERMS:[a-z0-9_]+]]:3 = linalg.generic
// CHECK: %[[TERMS]]#2 : {{.*}}ferrule.terms
func.func @large_argument_is_split(%a: !large, %b: !large, %c: !large) -> !large {
  %0 = linalg.matmul ins(%a, %b : !large, !large) outs(%c : !large) -> !large
  return %0 : !large
}

// CHECK-LABEL: func.func @large_narrow_product_reads_memory
// CHECK-NEXT: linalg.generic {{.*}}{ferrule.from_memory}
func.func @large_narrow_product_reads_memory(%a: !narrow, %b: !narrow, %c: !large) -> !large {
  %0 = linalg.matmul ins(%a, %b : !narrow, !narrow) outs(%c : !large) -> !large
  return %0 : !large
}

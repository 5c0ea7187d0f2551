// RUN: ferrule-opt %s --ferrule-expand-math | FileCheck %s

module {
module attributes {ferrule.tile_programs} {
  // CHECK-LABEL: func.func @narrow
  // CHECK: %[[A:[-a-z0-9_]+]] = arith.extf
  // CHECK-NEXT: %[[B:[-a-z0-9_]+]] = arith.extf
  // CHECK-NEXT: %[[SUM:[-a-z0-9_]+]] = arith.addf %[[A]], %[[B]] : tensor<1x4xf32>
  // CHECK-NEXT: arith.truncf %[[SUM]] : {{.*}} to tensor<1x4xbf16>
  func.func @narrow(%a: tensor<1x4xbf16>, %b: tensor<1x4xbf16>) -> tensor<1x4xbf16> {
    %0 = arith.addf %a, %b : tensor<1x4xbf16>
    return %0 : tensor<1x4xbf16>
  }

  // CHECK-LABEL: func.func @exp
  // CHECK: %[[POWER:[-a-z0-9_]+]] = math.exp2
  // CHECK: %[[CORRECTED:[-a-z0-9_]+]] = arith.mulf %[[POWER]],
  // CHECK-NEXT: return %[[CORRECTED]]
  func.func @exp(%a: tensor<1x4xf32>) -> tensor<1x4xf32> {
    %0 = math.exp %a : tensor<1x4xf32>
    return %0 : tensor<1x4xf32>
  }

  // CHECK-LABEL: func.func @erf
  // CHECK-NOT: math.erf
  // CHECK: math.exp2
  // CHECK: %[[CHOSEN:[-a-z0-9_]+]] = arith.select
  // CHECK-NEXT: return %[[CHOSEN]]
  func.func @erf(%a: tensor<1x4xf32>) -> tensor<1x4xf32> {
    %0 = math.erf %a : tensor<1x4xf32>
    return %0 : tensor<1x4xf32>
  }

  // CHECK-LABEL: func.func @tanh
  // CHECK-NOT: math.tanh
  // CHECK: math.exp2
  // CHECK: %[[SIGNED:[-a-z0-9_]+]] = math.copysign
  // CHECK-NEXT: return %[[SIGNED]]
  func.func @tanh(%a: tensor<1x4xf32>) -> tensor<1x4xf32> {
    %0 = math.tanh %a : tensor<1x4xf32>
    return %0 : tensor<1x4xf32>
  }

  // CHECK-LABEL: func.func @rsqrt
  // CHECK: %[[ROOT:[-a-z0-9_]+]] = math.sqrt
  // CHECK: arith.divf %{{[-a-z0-9_]+}}, %[[ROOT]]
  func.func @rsqrt(%a: tensor<1x4xf32>) -> tensor<1x4xf32> {
    %0 = math.rsqrt %a : tensor<1x4xf32>
    return %0 : tensor<1x4xf32>
  }

  // CHECK-LABEL: func.func @double_needs_only_arithmetic
  // CHECK-NOT: math.{{exp|log|sin|cos|tanh|erf|powf}}
  // CHECK: return
  func.func @double_needs_only_arithmetic(%a: tensor<1x4xf64>) -> tensor<1x4xf64> {
    %0 = math.exp2 %a : tensor<1x4xf64>
    %1 = math.log1p %0 : tensor<1x4xf64>
    %2 = math.sin %1 : tensor<1x4xf64>
    %3 = math.cos %2 : tensor<1x4xf64>
    %4 = math.tanh %3 : tensor<1x4xf64>
    %5 = math.erf %4 : tensor<1x4xf64>
    %6 = math.powf %5, %a : tensor<1x4xf64>
    return %6 : tensor<1x4xf64>
  }

  // CHECK-LABEL: func.func @shift
  // CHECK: %[[FITS:[-a-z0-9_]+]] = arith.cmpi ult
  // CHECK: %[[KEPT:[-a-z0-9_]+]] = arith.select %[[FITS]], %arg0,
  // CHECK: arith.shli %[[KEPT]],
  func.func @shift(%a: i32, %b: i32) -> i32 {
    %0 = arith.shli %a, %b : i32
    return %0 : i32
  }

  // CHECK-LABEL: func.func @fixed_shift
  // CHECK-NOT: arith.select
  // CHECK: return
  func.func @fixed_shift(%a: i32) -> i32 {
    %count = arith.constant 31 : i32
    %0 = arith.shli %a, %count : i32
    return %0 : i32
  }

  // CHECK-LABEL: func.func @to_integer
  // CHECK: %[[IN_RANGE:[-a-z0-9_]+]] = arith.select
  // CHECK-NEXT: arith.fptosi %[[IN_RANGE]]
  func.func @to_integer(%a: f32) -> i32 {
    %0 = arith.fptosi %a : f32 to i32
    return %0 : i32
  }

  // The divisor that reaches the instruction is never 0 or -1.
  // CHECK-LABEL: func.func @divide
  // CHECK-SAME: (%[[A:[-a-z0-9_]+]]: {{[^,]*}}, %[[B:[-a-z0-9_]+]]:
  // CHECK: %[[SAFE:[-a-z0-9_]+]] = arith.select %{{[-a-z0-9_]+}}, %{{[-a-z0-9_]+}}, %[[B]]
  // CHECK: arith.divsi %[[A]], %[[SAFE]]
  func.func @divide(%a: tensor<1x4xi32>, %b: tensor<1x4xi32>) -> tensor<1x4xi32> {
    %0 = arith.divsi %a, %b : tensor<1x4xi32>
    return %0 : tensor<1x4xi32>
  }

  // CHECK-LABEL: func.func @floor_divide
  // CHECK-NOT: arith.floordivsi
  // CHECK: %[[QUOTIENT:[-a-z0-9_]+]] = arith.divsi
  // CHECK: arith.subi %[[QUOTIENT]],
  func.func @floor_divide(%a: tensor<1x4xi32>, %b: tensor<1x4xi32>) -> tensor<1x4xi32> {
    %0 = arith.floordivsi %a, %b : tensor<1x4xi32>
    return %0 : tensor<1x4xi32>
  }
}
}

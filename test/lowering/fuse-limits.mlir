// RUN: ferrule-opt %s --split-input-file --verify-diagnostics --ferrule-generalize --ferrule-fuse | FileCheck %s

// A group with too many buffers is split.
// CHECK-LABEL: func.func @crowded
// CHECK-NEXT: %[[PART:[a-z0-9]+]] = call @map_{{[0-9]+}}(%{{[a-z0-9]+}}, %{{[a-z0-9]+}})
// CHECK-NEXT: call @map_{{[0-9]+}}(%[[PART]], %{{[a-z0-9]+}})
// CHECK-NEXT: return
!t = tensor<8xf32>
module attributes {ferrule.max_buffers = 3} {
  func.func @crowded(%a: !t, %b: !t, %c: !t) -> !t {
    %0 = arith.addf %a, %b : !t
    %1 = arith.addf %0, %c : !t
    return %1 : !t
  }
}

// -----

!t = tensor<8xf32>
module attributes {ferrule.max_buffers = 3} {
  func.func @one_op_with_too_many(%a: !t, %b: !t, %c: !t) -> !t {
    // expected-error @below {{needs more than the 3 buffers that one kernel can have}}
    %0 = math.fma %a, %b, %c : !t
    return %0 : !t
  }
}

// -----

// Each level doubles the indices at which the first is needed, so the one before there would be 32 is stored.
// CHECK-LABEL: func.func @halving
// CHECK-NEXT: call {{.*}} -> tensor<2xf32>
// CHECK-NEXT: call {{.*}} -> tensor<1xf32>
// CHECK-NEXT: return
func.func @halving(%a: tensor<32xf32>) -> tensor<1xf32> {
  %x32 = math.exp %a : tensor<32xf32>
  %even16 = tensor.extract_slice %x32[0] [16] [2] : tensor<32xf32> to tensor<16xf32>
  %odd16 = tensor.extract_slice %x32[1] [16] [2] : tensor<32xf32> to tensor<16xf32>
  %x16 = arith.addf %even16, %odd16 : tensor<16xf32>
  %even8 = tensor.extract_slice %x16[0] [8] [2] : tensor<16xf32> to tensor<8xf32>
  %odd8 = tensor.extract_slice %x16[1] [8] [2] : tensor<16xf32> to tensor<8xf32>
  %x8 = arith.addf %even8, %odd8 : tensor<8xf32>
  %even4 = tensor.extract_slice %x8[0] [4] [2] : tensor<8xf32> to tensor<4xf32>
  %odd4 = tensor.extract_slice %x8[1] [4] [2] : tensor<8xf32> to tensor<4xf32>
  %x4 = arith.addf %even4, %odd4 : tensor<4xf32>
  %even2 = tensor.extract_slice %x4[0] [2] [2] : tensor<4xf32> to tensor<2xf32>
  %odd2 = tensor.extract_slice %x4[1] [2] [2] : tensor<4xf32> to tensor<2xf32>
  %x2 = arith.addf %even2, %odd2 : tensor<2xf32>
  %even1 = tensor.extract_slice %x2[0] [1] [2] : tensor<2xf32> to tensor<1xf32>
  %odd1 = tensor.extract_slice %x2[1] [1] [2] : tensor<2xf32> to tensor<1xf32>
  %x1 = arith.addf %even1, %odd1 : tensor<1xf32>
  return %x1 : tensor<1xf32>
}

// -----

// A kernel holds at most eight reductions.
// CHECK-LABEL: func.func @nine_sums
// CHECK-COUNT-2: call @reduce
// CHECK-NEXT: return
!t = tensor<4x32xf32>
!r = tensor<4xf32>
func.func @nine_sums(%a: !t, %0: !r) -> !r {
  %1 = linalg.reduce { arith.addf } ins(%a : !t) outs(%0 : !r) dimensions = [1]
  %2 = linalg.reduce { arith.addf } ins(%a : !t) outs(%1 : !r) dimensions = [1]
  %3 = linalg.reduce { arith.addf } ins(%a : !t) outs(%2 : !r) dimensions = [1]
  %4 = linalg.reduce { arith.addf } ins(%a : !t) outs(%3 : !r) dimensions = [1]
  %5 = linalg.reduce { arith.addf } ins(%a : !t) outs(%4 : !r) dimensions = [1]
  %6 = linalg.reduce { arith.addf } ins(%a : !t) outs(%5 : !r) dimensions = [1]
  %7 = linalg.reduce { arith.addf } ins(%a : !t) outs(%6 : !r) dimensions = [1]
  %8 = linalg.reduce { arith.addf } ins(%a : !t) outs(%7 : !r) dimensions = [1]
  %9 = linalg.reduce { arith.addf } ins(%a : !t) outs(%8 : !r) dimensions = [1]
  return %9 : !r
}

// RUN: ferrule-opt %s --ferrule-to-tiles --ferrule-expand-math --ferrule-to-gpu --target cuda:sm_90a \
// RUN:   --split-input-file | FileCheck %s

#schedule = {rows = 64, columns = 64, threads = 128, column_threads = 1, row_run = 1, column_run = 1,
  rows_first = false, depth = 32, features = 1, stages = 3, band = 1, tensor_cores = true}
#product = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]}

// TMA fills a ring for each operand, and wgmma reads both from there.
// CHECK: func.func private @aligned({{.*}}tensor_maps = [{box = {{.*}}}, {box = {{.*}}}], threads = 256 : i64}
// CHECK: gpu.func @aligned({{.*}}, %[[LEFT:[-a-z0-9_]+]]: !llvm.ptr, %[[RIGHT:[-a-z0-9_]+]]: !llvm.ptr) kernel

// Two rings of three slots, each with a full and an empty barrier, are ready before any thread goes on.
// CHECK-COUNT-12: nvvm.mbarrier.init
// CHECK-NOT: nvvm.mbarrier.init
// CHECK: nvvm.fence.mbarrier.init
// CHECK: nvvm.barrier0
// CHECK: nvvm.griddepcontrol wait

// One step's products stay in flight, and the slots of the step before are released.
// CHECK-COUNT-2: nvvm.mbarrier.try_wait.parity
// CHECK: nvvm.wgmma.fence.aligned
// CHECK-COUNT-2: nvvm.wgmma.mma_async {{.*}}<m = 64, n = 64, k = 16>
// CHECK-NOT: nvvm.mbarrier.arrive
// CHECK: nvvm.wgmma.commit.group.sync.aligned
// CHECK-NEXT: nvvm.wgmma.wait.group.sync.aligned 1
// CHECK-COUNT-2: nvvm.mbarrier.arrive %
// CHECK: nvvm.wgmma.wait.group.sync.aligned 0
// CHECK-COUNT-2: nvvm.mbarrier.arrive %

// The feeder waits for an empty slot, and announces the bytes of a tile before it asks for them.
// CHECK: nvvm.mbarrier.try_wait.parity
// CHECK: nvvm.mbarrier.arrive.expect_tx %{{[-a-z0-9_]+}}, %c4096_i32
// CHECK: nvvm.cp.async.bulk.tensor.shared.cluster.global %{{[-a-z0-9_]+}}, %[[LEFT]],
// CHECK: nvvm.mbarrier.try_wait.parity
// CHECK: nvvm.mbarrier.arrive.expect_tx %{{[-a-z0-9_]+}}, %c4096_i32
// CHECK: nvvm.cp.async.bulk.tensor.shared.cluster.global %{{[-a-z0-9_]+}}, %[[RIGHT]],
func.func private @aligned(
    %a: tensor<128x256xbf16> {ferrule.dims = ["128", "256"]},
    %b: tensor<256x128xbf16> {ferrule.dims = ["256", "128"]})
    -> (tensor<128x128xf32> {ferrule.dims = ["128", "128"], ferrule.placement = affine_map<(b, r, c) -> (r, c)>})
    attributes {ferrule.kernel = "contract", ferrule.schedule = #schedule} {
  %zero = arith.constant dense<0.0> : tensor<128x128xf32>
  %0 = linalg.generic #product ins(%a, %b : tensor<128x256xbf16>, tensor<256x128xbf16>) outs(%zero : tensor<128x128xf32>) {
  ^bb0(%x: bf16, %y: bf16, %total: f32):
    %wide_x = arith.extf %x : bf16 to f32
    %wide_y = arith.extf %y : bf16 to f32
    %product = arith.mulf %wide_x, %wide_y : f32
    %next = arith.addf %total, %product : f32
    linalg.yield %next : f32
  } -> tensor<128x128xf32>
  return %0 : tensor<128x128xf32>
}

// -----

#schedule = {rows = 64, columns = 64, threads = 128, column_threads = 1, row_run = 1, column_run = 1,
  rows_first = false, depth = 32, features = 1, stages = 3, band = 1, tensor_cores = true}
#product = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]}

// Rows of 251 elements are not aligned for TMA, so the feeder copies them, and fences before it marks the slot full.
// CHECK: gpu.func @unaligned({{.*}}: !llvm.ptr<1>, %[[RIGHT:[-a-z0-9_]+]]: !llvm.ptr) kernel
// CHECK: nvvm.mbarrier.init %{{[-a-z0-9_]+}}, %c128_i32
// CHECK: nvvm.wgmma.mma_async
// CHECK: llvm.load {{.*}} !llvm.ptr<1>
// CHECK: nvvm.mbarrier.try_wait.parity
// CHECK: llvm.store {{.*}} !llvm.ptr<3>
// CHECK-NOT: nvvm.mbarrier.arrive
// CHECK: nvvm.fence.proxy {{.*}}async.shared
// CHECK-NOT: llvm.store {{.*}} !llvm.ptr<3>
// CHECK: nvvm.mbarrier.arrive %
// CHECK: nvvm.cp.async.bulk.tensor.shared.cluster.global %{{[-a-z0-9_]+}}, %[[RIGHT]],
func.func private @unaligned(
    %a: tensor<128x251xbf16> {ferrule.dims = ["128", "251"]},
    %b: tensor<251x128xbf16> {ferrule.dims = ["251", "128"]})
    -> (tensor<128x128xf32> {ferrule.dims = ["128", "128"], ferrule.placement = affine_map<(b, r, c) -> (r, c)>})
    attributes {ferrule.kernel = "contract", ferrule.schedule = #schedule} {
  %zero = arith.constant dense<0.0> : tensor<128x128xf32>
  %0 = linalg.generic #product ins(%a, %b : tensor<128x251xbf16>, tensor<251x128xbf16>) outs(%zero : tensor<128x128xf32>) {
  ^bb0(%x: bf16, %y: bf16, %total: f32):
    %wide_x = arith.extf %x : bf16 to f32
    %wide_y = arith.extf %y : bf16 to f32
    %product = arith.mulf %wide_x, %wide_y : f32
    %next = arith.addf %total, %product : f32
    linalg.yield %next : f32
  } -> tensor<128x128xf32>
  return %0 : tensor<128x128xf32>
}

// -----

#schedule = {rows = 64, columns = 64, threads = 128, column_threads = 1, row_run = 1, column_run = 1,
  rows_first = false, depth = 32, features = 1, stages = 3, band = 1, tensor_cores = true}
#product = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]}

// An f32 left operand is read into registers. Without the fence, TMA could refill the slot under those reads.
// CHECK: gpu.func @split
// CHECK: nvvm.mbarrier.try_wait.parity
// CHECK-NOT: nvvm.mbarrier.arrive
// CHECK: {{llvm.load|nvvm.ldmatrix}} {{.*}}!llvm.ptr<3>
// CHECK-NOT: nvvm.mbarrier.arrive
// CHECK: nvvm.fence.proxy {{.*}}async.shared
// CHECK-NOT: {{llvm.load|nvvm.ldmatrix}} {{.*}}!llvm.ptr<3>
// CHECK: nvvm.mbarrier.arrive %
// CHECK-NOT: {{llvm.load|nvvm.ldmatrix}} {{.*}}!llvm.ptr<3>
// CHECK-COUNT-12: llvm.inline_asm {{.*}}wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16
// CHECK: nvvm.wgmma.wait.group.sync.aligned 0
// CHECK: nvvm.mbarrier.arrive %
func.func private @split(
    %a: tensor<128x256xf32> {ferrule.dims = ["128", "256"]},
    %b: tensor<256x128xf32> {ferrule.dims = ["256", "128"]})
    -> (tensor<128x128xf32> {ferrule.dims = ["128", "128"], ferrule.placement = affine_map<(b, r, c) -> (r, c)>})
    attributes {ferrule.kernel = "contract", ferrule.schedule = #schedule} {
  %zero = arith.constant dense<0.0> : tensor<128x128xf32>
  %0 = linalg.generic #product ins(%a, %b : tensor<128x256xf32>, tensor<256x128xf32>) outs(%zero : tensor<128x128xf32>) {
  ^bb0(%x: f32, %y: f32, %total: f32):
    %product = arith.mulf %x, %y : f32
    %next = arith.addf %total, %product : f32
    linalg.yield %next : f32
  } -> tensor<128x128xf32>
  return %0 : tensor<128x128xf32>
}

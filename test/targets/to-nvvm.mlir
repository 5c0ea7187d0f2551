// RUN: ferrule-opt %s --ferrule-to-tiles --ferrule-to-gpu --target cuda:sm_90a --ferrule-to-nvvm -o %t
// RUN: FileCheck %s --input-file %t --implicit-check-not=gpu.func --implicit-check-not=scf.
// RUN: ferrule-compile %t --target cuda:sm_90a --emit ptx | FileCheck %s --check-prefix=PTX

// CHECK: gpu.module @product.kernel
// CHECK: llvm.func @product(%{{[-a-z0-9_]+}}: !llvm.ptr<1>, %{{[-a-z0-9_]+}}: !llvm.ptr<1>, %{{[-a-z0-9_]+}}: !llvm.ptr<1>,
// CHECK-SAME: !llvm.ptr {{{[^}]*}}llvm.byval = !llvm.array<128 x i8>, nvvm.grid_constant}
// CHECK-SAME: !llvm.ptr {{{[^}]*}}llvm.byval = !llvm.array<128 x i8>, nvvm.grid_constant}
// CHECK-SAME: nvvm.kernel

// The driver passes each tensor map by value, and TMA reads it where it lies: a copy on the stack would not do.
// PTX: .target sm_90a
// PTX: .entry product(
// PTX-COUNT-3: .param .u64
// PTX-NEXT: .param .align 64 .b8 {{[-a-z0-9_]+}}[128],
// PTX-NEXT: .param .align 64 .b8 {{[-a-z0-9_]+}}[128]
// PTX-NOT: .local
// PTX: cvta.param
// PTX: cp.async.bulk.tensor

#schedule = {rows = 64, columns = 64, threads = 128, column_threads = 1, row_run = 1, column_run = 1,
  rows_first = false, depth = 32, features = 1, stages = 3, band = 1, tensor_cores = true}
#product = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]}

func.func private @product(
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

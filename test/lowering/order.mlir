// RUN: ferrule-opt %s --split-input-file --ferrule-to-linalg | FileCheck %s
// RUN: ferrule-opt %s --split-input-file --ferrule-to-linalg --ferrule-generalize --ferrule-fuse --ferrule-schedule \
// RUN:   --ferrule-to-tiles --target wgpu | FileCheck %s --check-prefix=TILE

// CHECK-LABEL: @scan
// CHECK: "ferrule.scan"
// The carry passes from tile to tile.
// TILE: scf.for {{.*}} iter_args(%[[CARRY:.*]] = %
// TILE: %[[SCAN:.*]]:2 = "tile.scan"(%{{.*}}, %[[CARRY]], %
// TILE: arith.maximumf
// TILE: {reverse = true}
// TILE: "tile.store"(%[[SCAN]]#0
// TILE: scf.yield %[[SCAN]]#1
func.func @scan(%x: tensor<3x9000xf32>) -> tensor<3x9000xf32> {
  %0 = "ferrule.scan"(%x) {kind = "max", axis = 1, reverse = true} : (tensor<3x9000xf32>) -> tensor<3x9000xf32>
  return %0 : tensor<3x9000xf32>
}

// -----

// CHECK-LABEL: @short_rows
// CHECK-NEXT: "ferrule.sort_runs"(%{{.*}}) {descending = true, indices_only = true}
// CHECK-NEXT: return
// Short rows share a workgroup, and a key of 64 bits takes two words.
// TILE: "tile.sort"({{.*}}) {length = 64 : i64, rows = 16 : i64, words = 3 : i64}
func.func @short_rows(%x: tensor<99x50xi64>) -> tensor<99x50xi32> {
  %0 = "ferrule.argsort"(%x) {descending = true} : (tensor<99x50xi64>) -> tensor<99x50xi32>
  return %0 : tensor<99x50xi32>
}

// -----

// CHECK-LABEL: @long_row
// CHECK-NEXT: "ferrule.sort_runs"{{.*}} -> tensor<2x4096xi32>
// CHECK-NEXT: "ferrule.merge_runs"{{.*}} {run = 1024 : i64}
// CHECK-NEXT: "ferrule.merge_runs"{{.*}} {indices_only = true, run = 2048 : i64}
// CHECK-NEXT: return
// TILE: "tile.sort"({{.*}}) {length = 1024
// TILE-COUNT-2: "tile.sort"({{.*}}) {is_bitonic = true
func.func @long_row(%x: tensor<4096xf32>) -> tensor<4096xi32> {
  %0 = "ferrule.argsort"(%x) : (tensor<4096xf32>) -> tensor<4096xi32>
  return %0 : tensor<4096xi32>
}

// -----

// A pass for each byte of the key. Only the first makes records, and only the last leaves out their keys.
// CHECK-LABEL: @any_length
// CHECK-NEXT: %[[COUNTS:.*]] = "ferrule.count_digits"(%[[X:.*]]) {ferrule.from_memory} {{.*}} -> tensor<?x256xi32>
// CHECK-NEXT: %[[SUMS:.*]] = "ferrule.scan"(%[[COUNTS]]) {{.*}}kind = "sum", reverse = true}
// CHECK-NEXT: "ferrule.sort_by_digit"(%[[X]], %[[SUMS]]) : {{.*}} -> tensor<2x?xi32>
// CHECK-COUNT-2: "ferrule.sort_by_digit"({{.*}}) {is_records = true}
// CHECK: "ferrule.sort_by_digit"({{.*}}) {indices_only = true, is_records = true}
// CHECK-NEXT: return
// The two passes in the middle share a kernel.
// TILE-COUNT-3: "tile.claim"
// TILE-NOT: "tile.claim"
func.func @any_length(%x: tensor<?xf32>) -> tensor<?xi32> {
  %0 = "ferrule.argsort"(%x) : (tensor<?xf32>) -> tensor<?xi32>
  return %0 : tensor<?xi32>
}

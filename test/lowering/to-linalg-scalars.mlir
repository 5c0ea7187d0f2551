// RUN: ferrule-opt %s --ferrule-to-linalg | FileCheck %s --implicit-check-not=xui

!bytes = tensor<4xui8>
!ints = tensor<4xi32>
!floats = tensor<4xf32>

// CHECK-LABEL: func.func @unsigned
// CHECK-SAME: tensor<4xi8> {ferrule.dtype = "uint8"})
// CHECK-SAME: -> (tensor<4xi8> {ferrule.dtype = "uint8"}, tensor<4xi1>, tensor<4xf32>)
// CHECK: arith.constant dense<[1, 2, 3, -56]>
// CHECK: arith.divui
// CHECK: arith.remui
// CHECK: arith.shrui
// CHECK: arith.maxui
// CHECK: arith.cmpi ult
// CHECK: arith.uitofp
func.func @unsigned(%a: !bytes) -> (!bytes, tensor<4xi1>, !floats) {
  %b = arith.constant dense<[1, 2, 3, 200]> : !bytes
  %0 = "ferrule.floor_divide"(%a, %b) : (!bytes, !bytes) -> !bytes
  %1 = "ferrule.remainder"(%0, %b) : (!bytes, !bytes) -> !bytes
  %2 = "ferrule.right_shift"(%1, %b) : (!bytes, !bytes) -> !bytes
  %3 = "ferrule.maximum"(%2, %b) : (!bytes, !bytes) -> !bytes
  %4 = "ferrule.compare"(%3, %b) {predicate = "lt"} : (!bytes, !bytes) -> tensor<4xi1>
  %5 = "ferrule.convert"(%3) : (!bytes) -> !floats
  return %3, %4, %5 : !bytes, tensor<4xi1>, !floats
}

// CHECK-LABEL: func.func @signed
// CHECK: arith.floordivsi
// CHECK: arith.remsi
// CHECK: math.ipowi
// CHECK: arith.shli
// CHECK: arith.shrsi
// CHECK: arith.andi
// CHECK: arith.ori
// CHECK: arith.xori
// CHECK: arith.bitcast %{{.*}} : i32 to f32
func.func @signed(%a: !ints, %b: !ints) -> !floats {
  %0 = "ferrule.floor_divide"(%a, %b) : (!ints, !ints) -> !ints
  %1 = "ferrule.remainder"(%0, %b) : (!ints, !ints) -> !ints
  %2 = "ferrule.power"(%1, %b) : (!ints, !ints) -> !ints
  %3 = "ferrule.left_shift"(%2, %b) : (!ints, !ints) -> !ints
  %4 = "ferrule.right_shift"(%3, %b) : (!ints, !ints) -> !ints
  %5 = "ferrule.bitwise_and"(%4, %b) : (!ints, !ints) -> !ints
  %6 = "ferrule.bitwise_or"(%5, %b) : (!ints, !ints) -> !ints
  %7 = "ferrule.bitwise_xor"(%6, %b) : (!ints, !ints) -> !ints
  %8 = "ferrule.bitcast"(%7) : (!ints) -> !floats
  return %8 : !floats
}

// CHECK-LABEL: func.func @floats
// CHECK: math.expm1
// CHECK: math.log1p
// CHECK: math.sin
// CHECK: math.cos
// CHECK: math.floor
// CHECK: math.ceil
// CHECK: math.roundeven
// CHECK: math.powf
// CHECK: arith.remf
func.func @floats(%a: !floats) -> !floats {
  %0 = "ferrule.expm1"(%a) : (!floats) -> !floats
  %1 = "ferrule.log1p"(%0) : (!floats) -> !floats
  %2 = "ferrule.sin"(%1) : (!floats) -> !floats
  %3 = "ferrule.cos"(%2) : (!floats) -> !floats
  %4 = "ferrule.floor"(%3) : (!floats) -> !floats
  %5 = "ferrule.ceil"(%4) : (!floats) -> !floats
  %6 = "ferrule.round"(%5) : (!floats) -> !floats
  %7 = "ferrule.power"(%6, %a) : (!floats, !floats) -> !floats
  %8 = "ferrule.remainder"(%7, %a) : (!floats, !floats) -> !floats
  return %8 : !floats
}

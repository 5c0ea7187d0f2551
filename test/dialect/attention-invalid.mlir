// RUN: ferrule-opt %s --split-input-file --verify-diagnostics

func.func @rank(%a: tensor<2x3xf32>, %b: tensor<2x3xf32>, %c: tensor<2x3xf32>) {
  // expected-error @below {{needs a query, key and value of rank 4}}
  %0 = "ferrule.attention"(%a, %b, %c) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>, scale = 0.25} : (tensor<2x3xf32>, tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @widths(%a: tensor<1x4x8x16xf32>, %b: tensor<1x4x8x32xf32>, %c: tensor<1x4x8x16xf32>) {
  // expected-error @below {{needs the widths of query and key to be equal, not [16, 32]}}
  %0 = "ferrule.attention"(%a, %b, %c) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>, scale = 0.25} : (tensor<1x4x8x16xf32>, tensor<1x4x8x32xf32>, tensor<1x4x8x16xf32>) -> tensor<1x4x8x16xf32>
  return
}

// -----

func.func @lengths(%a: tensor<1x4x8x16xf32>, %b: tensor<1x4x8x16xf32>, %c: tensor<1x4x9x16xf32>) {
  // expected-error @below {{needs the lengths of key and value to be equal, not [8, 9]}}
  %0 = "ferrule.attention"(%a, %b, %c) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>, scale = 0.25} : (tensor<1x4x8x16xf32>, tensor<1x4x8x16xf32>, tensor<1x4x9x16xf32>) -> tensor<1x4x8x16xf32>
  return
}

// -----

func.func @groups(%a: tensor<1x4x8x16xf32>, %b: tensor<1x3x8x16xf32>, %c: tensor<1x3x8x16xf32>) {
  // expected-error @below {{needs the query heads (4) to be a multiple of the key heads (3)}}
  %0 = "ferrule.attention"(%a, %b, %c) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>, scale = 0.25} : (tensor<1x4x8x16xf32>, tensor<1x3x8x16xf32>, tensor<1x3x8x16xf32>) -> tensor<1x4x8x16xf32>
  return
}

// -----

func.func @dynamic_heads(%a: tensor<1x?x8x16xf32>, %b: tensor<1x?x8x16xf32>, %c: tensor<1x?x8x16xf32>) {
  // expected-error @below {{needs head counts and widths that are known when compiling}}
  %0 = "ferrule.attention"(%a, %b, %c) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>, scale = 0.25} : (tensor<1x?x8x16xf32>, tensor<1x?x8x16xf32>, tensor<1x?x8x16xf32>) -> tensor<1x?x8x16xf32>
  return
}

// -----

func.func @too_wide(%a: tensor<1x4x8x16xf32>, %b: tensor<1x4x8x16xf32>, %c: tensor<1x4x8x257xf32>) {
  // expected-error @below {{needs head widths from 1 to 256, not 257}}
  %0 = "ferrule.attention"(%a, %b, %c) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>, scale = 0.25} : (tensor<1x4x8x16xf32>, tensor<1x4x8x16xf32>, tensor<1x4x8x257xf32>) -> tensor<1x4x8x257xf32>
  return
}

// -----

func.func @mask_shape(%a: tensor<1x4x8x16xf32>, %b: tensor<1x4x8x16xf32>, %c: tensor<1x4x8x16xf32>, %d: tensor<1x8xi1>) {
  // expected-error @below {{needs a mask of shape [1, 4, 8, 8], not bool[1, 8]}}
  %0 = "ferrule.attention"(%a, %b, %c, %d) {operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>, scale = 0.25} : (tensor<1x4x8x16xf32>, tensor<1x4x8x16xf32>, tensor<1x4x8x16xf32>, tensor<1x8xi1>) -> tensor<1x4x8x16xf32>
  return
}

// -----

func.func @mask_type(%a: tensor<1x4x8x16xf32>, %b: tensor<1x4x8x16xf32>, %c: tensor<1x4x8x16xf32>, %d: tensor<1x4x8x8xi32>) {
  // expected-error @below {{needs a mask of type bool or float32}}
  %0 = "ferrule.attention"(%a, %b, %c, %d) {operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0>, scale = 0.25} : (tensor<1x4x8x16xf32>, tensor<1x4x8x16xf32>, tensor<1x4x8x16xf32>, tensor<1x4x8x8xi32>) -> tensor<1x4x8x16xf32>
  return
}

// -----

func.func @no_scale(%a: tensor<1x4x8x16xf32>, %b: tensor<1x4x8x16xf32>, %c: tensor<1x4x8x16xf32>) {
  // expected-error @below {{needs the attribute 'scale': a float}}
  %0 = "ferrule.attention"(%a, %b, %c) {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>} : (tensor<1x4x8x16xf32>, tensor<1x4x8x16xf32>, tensor<1x4x8x16xf32>) -> tensor<1x4x8x16xf32>
  return
}

// -----

!t = tensor<2x4x8x16xf32>
func.func @f(%a: !t, %x0: tensor<3xi32>) -> !t {
  // expected-error @below {{needs an offset of type int32[2], not int32[3]}}
  %0 = "ferrule.attention"(%a, %a, %a, %x0)
      {operandSegmentSizes = array<i32: 1, 1, 1, 0, 1, 0>, scale = 0.25} : (!t, !t, !t, tensor<3xi32>) -> !t
  return %0 : !t
}

// -----

!t = tensor<2x4x8x16xf32>
func.func @f(%a: !t) -> !t {
  // expected-error @below {{needs a window above zero, not 0}}
  %0 = "ferrule.attention"(%a, %a, %a)
      {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>, scale = 0.25, window = 0} : (!t, !t, !t) -> !t
  return %0 : !t
}

// -----

!t = tensor<2x4x8x16xf32>
func.func @f(%a: !t) -> !t {
  // expected-error @below {{needs a softcap above zero, not -1.0}}
  %0 = "ferrule.attention"(%a, %a, %a)
      {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>, scale = 0.25, softcap = -1.0} : (!t, !t, !t) -> !t
  return %0 : !t
}

// -----

!t = tensor<2x4x8x16xf32>
func.func @f(%a: !t, %x0: tensor<2xi32>) -> !t {
  // expected-error @below {{needs a dropout from 0 to 1, not 1.5}}
  %0 = "ferrule.attention"(%a, %a, %a, %x0)
      {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 1>, scale = 0.25, dropout = 1.5} : (!t, !t, !t, tensor<2xi32>) -> !t
  return %0 : !t
}

// -----

!t = tensor<2x4x8x16xf32>
func.func @f(%a: !t) -> !t {
  // expected-error @below {{needs a seed of type int32[2] with dropout, and none without}}
  %0 = "ferrule.attention"(%a, %a, %a)
      {operandSegmentSizes = array<i32: 1, 1, 1, 0, 0, 0>, scale = 0.25, dropout = 0.5} : (!t, !t, !t) -> !t
  return %0 : !t
}
